// One thread makes one sample of a frame. `mixing` is the harmonics' weights, the bias, and the three levels.

fn row_of(view: View, tile: Tile) -> i32 { return at(view, first_row_of(view, tile.sequence) + tile.index); }

fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    let sample = tile.channel + thread;
    if tile.rows == 0 || sample >= CHANNELS {
        return;
    }
    let tone = row_of(a.tones_view, tile);
    let draws = row_of(a.noise_view, tile) + sample * HARMONICS;
    let weights = at(a.mixing_view, first_row_of(a.mixing_view, tile.sequence));
    let bias = mixing[weights + HARMONICS];
    let amplitude = mixing[weights + HARMONICS + 1];
    let is_voiced = tones[tone] > mixing[weights + HARMONICS + 3];

    var sines = 0.0;
    var hiss = 0.0;
    for (var harmonic = 0; harmonic < HARMONICS; harmonic++) {
        sines += mixing[weights + harmonic] * sine(6.2831853 * tones[tone + 1 + harmonic]);
        hiss += mixing[weights + harmonic] * noise[draws + harmonic];
    }
    let sine_gain = select(0.0, amplitude, is_voiced);
    let noise_gain = select(amplitude / 3.0, mixing[weights + HARMONICS + 2], is_voiced);
    out[row_of(a.out_view, tile) + sample] = hyperbolic_tangent(bias + sine_gain * sines + noise_gain * hiss);
}
