// What a kernel's library needs of the emulated driver.

#pragma once

struct Index {
    unsigned x, y, z;
};

// What one lane brings to a shuffle or a tensor-core product.
struct Offer {
    unsigned words[6];
};

struct Machine {
    Index thread, block, block_size;
    void (*sync_block)();
    // Waits for the whole warp, and gives every lane's offer.
    const Offer* (*exchange)(const Offer& mine);
    bool has_faulty_tensor_cores;
};

// A kernel's library exports one, as `emulated_kernel`.
struct Kernel {
    void (*run)(const void* parameter);
    unsigned long parameter_size, threads;
    Machine** machine;
    char *shared_start, *shared_end;
};
