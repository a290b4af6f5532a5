// The part of the output that one workgroup of a plugin's kernel makes.

// `index` is the index of the tile's first row in its sequence. If `rows` is 0, the workgroup must
// do nothing.
struct Tile {
    sequence: i32,
    index: i32,
    rows: i32,
    channel: i32,
}

fn find_tile(block: i32) -> Tile {
    let across = (CHANNELS + TILE_CHANNELS - 1) / TILE_CHANNELS;
    let tiles = View(0, 0, a.tiles, 0);
    if block / across >= total_rows(tiles) {
        return Tile();
    }
    let place = place_of(tiles, block / across);
    let index = place.index * TILE_ROWS;
    let rows = min(TILE_ROWS, rows_of(a.out_view, place.sequence) - index);
    return Tile(place.sequence, index, rows, block % across * TILE_CHANNELS);
}
