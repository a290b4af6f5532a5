// Asynchronous copies to shared memory, at their least forgiving. A copy spoils its destination as
// soon as it starts, and lands only at the wait that covers it. So a read before that wait, or a
// read of the old contents after the start, gives NaN.

#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>

namespace copies {

constexpr size_t BYTES = 16;

// The bytes that all threads have copied since the driver last cleared this.
inline size_t bytes_copied;

// One thread's copies that have not landed, oldest first.
class Queue {
   public:
    void start(void* to, const void* from) {
        if (((uintptr_t)to | (uintptr_t)from) % BYTES != 0) {
            fputs("an asynchronous copy is misaligned\n", stderr);
            abort();
        }
        memset(to, 0xff, BYTES);
        waiting.push_back({to, from, committed_groups});
        bytes_copied += BYTES;
    }

    void commit() { committed_groups++; }

    void wait(unsigned pending_groups) {
        while (!waiting.empty() && waiting.front().group + pending_groups < committed_groups) {
            memcpy(waiting.front().to, waiting.front().from, BYTES);
            waiting.pop_front();
        }
    }

    void clear() { waiting.clear(); }

   private:
    struct Copy {
        void* to;
        const void* from;
        size_t group;
    };

    std::deque<Copy> waiting;
    size_t committed_groups = 0;
};

}  // namespace copies
