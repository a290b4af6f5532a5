// One thread makes one sample of a frame. `mixing` is the harmonics' weights, the bias, and the three levels.

KERNEL {
    const Tile tile = find_tile(a);
    const int sample = tile.channel + threadIdx.x;
    if (tile.rows == 0 || sample >= CHANNELS) return;
    const auto row_of = [&](View view) { return at(view, first_row_of(a, view, tile.sequence) + tile.index); };
    const float *tone = a.tones + row_of(a.tones_view), *noise = a.noise + row_of(a.noise_view) + sample * HARMONICS;
    const float* weights = a.mixing + at(a.mixing_view, first_row_of(a, a.mixing_view, tile.sequence));
    const float bias = weights[HARMONICS], amplitude = weights[HARMONICS + 1];
    const bool is_voiced = tone[0] > weights[HARMONICS + 3];

    float sines = 0.0f, hiss = 0.0f;
    for (int harmonic = 0; harmonic < HARMONICS; harmonic++) {
        sines += weights[harmonic] * sinpif(2.0f * tone[1 + harmonic]);
        hiss += weights[harmonic] * noise[harmonic];
    }
    const float sine_gain = is_voiced ? amplitude : 0.0f;
    const float noise_gain = is_voiced ? weights[HARMONICS + 2] : amplitude / 3.0f;
    a.out[row_of(a.out_view) + sample] = hyperbolic_tangent(bias + sine_gain * sines + noise_gain * hiss);
}
