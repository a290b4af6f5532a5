// Runs a grid on one host thread, block after block. Each of a block's threads is a fiber.
//
// A warp runs as far ahead as its barriers let it, and every other launch runs its blocks and
// threads in reverse. So a missing barrier, or a race between blocks, changes the result. Shared
// memory starts each block as NaN.

#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <vector>

#include "copies.h"
#include "machine.h"

namespace fibers {

constexpr unsigned MAX_THREADS = 1024;
constexpr unsigned STACK_BYTES = 1 << 16;

inline Machine machine;
inline const Kernel* kernel;
inline const void* parameter;
// Fibers switch with `_longjmp`. A `ucontext_t` makes a system call, so it only starts a fiber.
inline jmp_buf scheduler;
inline jmp_buf resume_points[MAX_THREADS];
inline std::vector<unsigned> ready;
inline std::vector<unsigned> at_block_barrier;
inline std::vector<unsigned> at_warp_barrier[MAX_THREADS / 32];
// The threads of the current block that have not returned.
inline unsigned running;
// How many warp exchanges each thread has made.
inline unsigned exchanges[MAX_THREADS];
// There are two rounds, since a lane may write its next operands while another still reads the
// last.
inline LaneOperands operands[2][MAX_THREADS];
inline copies::Queue copy_queues[MAX_THREADS];

[[noreturn]] inline void run_next() {
    if (ready.empty()) {
        _longjmp(scheduler, 1);
    }
    machine.thread.x = ready.back();
    ready.pop_back();
    _longjmp(resume_points[machine.thread.x], 1);
}

inline void suspend() {
    if (!_setjmp(resume_points[machine.thread.x])) {
        run_next();
    }
}

inline void release_if_all(std::vector<unsigned>& waiting, unsigned all) {
    if (waiting.size() < all) {
        return;
    }
    ready.insert(ready.end(), waiting.rbegin(), waiting.rend());
    waiting.clear();
}

inline void sync_block() {
    at_block_barrier.push_back(machine.thread.x);
    release_if_all(at_block_barrier, running);
    suspend();
}

inline const LaneOperands* exchange(const LaneOperands& mine) {
    const unsigned thread = machine.thread.x;
    LaneOperands* round = operands[exchanges[thread]++ % 2];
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
        if (!_setjmp(scheduler)) {
            setcontext(&context);
        }
    }
    machine.sync_block = sync_block;
    machine.exchange = exchange;
    machine.copy_async = [](void* to, const void* from) {
        copy_queues[machine.thread.x].start(to, from);
    };
    machine.commit_copies = [] { copy_queues[machine.thread.x].commit(); };
    machine.wait_for_copies = [](unsigned pending) { copy_queues[machine.thread.x].wait(pending); };
}

// Returns false if some threads wait at a barrier that others never reach.
inline bool run_block(bool backwards) {
    running = kernel->threads;
    for (unsigned i = 0; i < running; i++) {
        ready.push_back(backwards ? i : running - 1 - i);
        exchanges[i] = 0;
        copy_queues[i].clear();
    }
    memset(kernel->shared_start, 0xff, kernel->shared_end - kernel->shared_start);
    if (!_setjmp(scheduler)) {
        run_next();
    }
    return running == 0;
}

inline bool run_grid(const Kernel& given, unsigned blocks, const void* given_parameter) {
    static bool backwards;
    if (!machine.exchange) {
        start_fibers();
    }
    kernel = &given;
    parameter = given_parameter;
    *given.machine = &machine;
    backwards = !backwards;
    machine.block_size.x = given.threads;
    for (unsigned i = 0; i < blocks; i++) {
        machine.block.x = backwards ? blocks - 1 - i : i;
        if (!run_block(backwards)) {
            return false;
        }
    }
    return true;
}

}  // namespace fibers
