// Runs a grid on one host thread: block after block, each of a block's threads a fiber.
//
// A warp runs as far ahead as its barriers let it, and every other launch goes backwards. So a missing barrier, or a
// race between blocks, changes the result. Shared memory starts each block as NaN.

#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <vector>

#include "machine.h"

namespace fibers {

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 1 << 16;

inline Machine machine;
inline const Kernel* kernel;
inline const void* parameter;
// `swapcontext` makes a system call, so it only starts a fiber.
inline jmp_buf scheduler, places[MAX_THREADS];
inline std::vector<unsigned> ready, at_block_barrier, at_warp_barrier[MAX_THREADS / 32];
inline unsigned running, exchanges[MAX_THREADS];
// A lane may make its next offer while another still reads the last.
inline Offer offers[2][MAX_THREADS];

[[noreturn]] inline void run_next() {
    if (ready.empty()) _longjmp(scheduler, 1);
    machine.thread.x = ready.back();
    ready.pop_back();
    _longjmp(places[machine.thread.x], 1);
}

inline void suspend() {
    if (!_setjmp(places[machine.thread.x])) run_next();
}

inline void release_if_all(std::vector<unsigned>& waiting, unsigned all) {
    if (waiting.size() < all) return;
    ready.insert(ready.end(), waiting.rbegin(), waiting.rend());
    waiting.clear();
}

inline void sync_block() {
    at_block_barrier.push_back(machine.thread.x);
    release_if_all(at_block_barrier, running);
    suspend();
}

inline const Offer* exchange(const Offer& mine) {
    const unsigned thread = machine.thread.x;
    Offer* round = offers[exchanges[thread]++ % 2];
    round[thread] = mine;
    at_warp_barrier[thread / 32].push_back(thread);
    release_if_all(at_warp_barrier[thread / 32], 32);
    suspend();
    return round + thread / 32 * 32;
}

inline void fiber() {
    for (;;) {
        suspend();
        kernel->run(parameter);
        running--;
    }
}

inline void start_fibers() {
    for (unsigned thread = 0; thread < MAX_THREADS; thread++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {new char[STACK_BYTES], 0, STACK_BYTES};
        makecontext(&context, fiber, 0);
        machine.thread.x = thread;
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    machine.sync_block = sync_block, machine.exchange = exchange;
}

// False if some threads wait at a barrier that others never reach.
inline bool run_block(bool backwards) {
    running = kernel->threads;
    for (unsigned i = 0; i < running; i++) ready.push_back(backwards ? i : running - 1 - i), exchanges[i] = 0;
    memset(kernel->shared_start, 0xff, kernel->shared_end - kernel->shared_start);
    if (!_setjmp(scheduler)) run_next();
    return running == 0;
}

inline bool run_grid(const Kernel& given, unsigned blocks, const void* given_parameter) {
    static bool backwards;
    if (!machine.exchange) start_fibers();
    kernel = &given, parameter = given_parameter, *given.machine = &machine, backwards = !backwards;
    machine.block_size.x = given.threads;
    for (unsigned i = 0; i < blocks; i++) {
        machine.block.x = backwards ? blocks - 1 - i : i;
        if (!run_block(backwards)) return false;
    }
    return true;
}

}  // namespace fibers
