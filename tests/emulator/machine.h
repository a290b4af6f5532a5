// What a kernel's library needs of the emulated driver.

#pragma once

struct Index {
    unsigned x;
    unsigned y;
    unsigned z;
};

// One lane's operands of a shuffle or a tensor-core instruction.
struct LaneOperands {
    unsigned words[6];
};

struct Machine {
    Index thread;
    Index block;
    Index block_size;
    void (*sync_block)();
    // Waits for the whole warp, and gives every lane's operands.
    const LaneOperands* (*exchange)(const LaneOperands& mine);
    bool has_faulty_tensor_cores;
    unsigned dynamic_shared_bytes;
    // Asynchronous copies of 16 bytes, which land only when their thread waits for their group.
    void (*copy_async)(void* to, const void* from);
    void (*commit_copies)();
    void (*wait_for_copies)(unsigned pending_groups);
};

// A kernel's library exports one of these, named `emulated_kernel`.
struct Kernel {
    void (*run)(const void* parameter);
    unsigned long parameter_size;
    unsigned long threads;
    Machine** machine;
    // The kernel's shared memory.
    char* shared_start;
    char* shared_end;
};
