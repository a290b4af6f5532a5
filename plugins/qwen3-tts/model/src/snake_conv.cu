// residual + conv(snake(x)).

KERNEL {
    const Tile tile = find_tile(a);
    if (tile.rows == 0) {
        return;
    }
    const WarpTile own = find_warp_tile(tile);
    WarpSums sums;
    convolve(a, tile, own, sums);
    if (own.has_work) {
        store(a, tile, own, sums);
    }
}
