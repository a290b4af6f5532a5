// Asynchronous copies from global to shared memory, which need sm_80. The emulated device has its
// own versions of these functions.

#ifdef __CUDACC_RTC__
// The block's dynamic shared memory, which the launch has made `BYTES` long.
template <int BYTES>
DEVICE uint4* dynamic_shared() {
    extern __shared__ uint4 vectors[];
    return vectors;
}

// Starts a copy of 16 bytes. The copy belongs to this thread's next group.
DEVICE void copy_async(uint4* to, const void* from) {
    const unsigned address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(address), "l"(from) : "memory");
}

// Ends a group of copies, which may be empty.
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all but this thread's latest `PENDING` groups. Other threads see the bytes only after
// the next barrier.
template <int PENDING>
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}
#endif
