// The part of the output that one block of a plugin's kernel makes.

// `index` is the index of the tile's first row in its sequence. If `rows` is 0, the block must do
// nothing.
struct Tile {
    int sequence;
    int index;
    int rows;
    int channel;
};

DEVICE Tile find_tile(const Args& a) {
    constexpr int ACROSS = (CHANNELS + TILE_CHANNELS - 1) / TILE_CHANNELS;
    const View tiles = {0, 0, a.tiles, 0};
    const int block = blockIdx.x;
    if (block / ACROSS >= total_rows(a, tiles)) {
        return {};
    }
    const Place place = place_of(a, tiles, block / ACROSS);
    const int index = place.index * TILE_ROWS;
    const int rows = rows_of(a, a.out_view, place.sequence);
    return {place.sequence, index, min(TILE_ROWS, rows - index), block % ACROSS * TILE_CHANNELS};
}
