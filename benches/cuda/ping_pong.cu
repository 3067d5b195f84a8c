// The scenarios whose steps alternate between two buffers: chain, stencil, fork-join, irregular.
#include <cooperative_groups.h>

#include <algorithm>

#include "job.h"
#include "scenarios.h"
#include "tiles.cuh"

namespace {

// In the fused kernels, `out` is x, y and then the halo slots or a counter, and `k` is the number of steps.
template <class Work>
struct FusedByGridSync {
    static __device__ void run(const Args& args) {
        u32 *x = static_cast<u32*>(args.out), *y = x + args.n * TILE;
        Args one = args;
        for (one.k = 0; one.k < args.k; one.k++) {
            one.in = one.k % 2 ? y : x;
            one.out = one.k % 2 ? x : y;
            Work::run(one);
            cooperative_groups::this_grid().sync();
        }
    }
};

// The fastest join that we have found: one counter, whose first poll comes a little late so as not to hold
// up the additions. It is never reset, and a replay adds a fixed amount.
template <class Work>
struct FusedByCounter {
    static __device__ void run(const Args& args) {
        constexpr long long DELAY = 200;
        u32 *x = static_cast<u32*>(args.out), *y = x + args.n * TILE, *counter = y + args.n * TILE;
        u32 count = *static_cast<volatile u32*>(counter), patience = 1 << 23;
        u32 target = count - count % (args.k * args.n);
        Args one = args;
        for (one.k = 0; one.k < args.k; one.k++) {
            one.in = one.k % 2 ? y : x;
            one.out = one.k % 2 ? x : y;
            Work::run(one);
            target += args.n;
            __syncthreads();
            if (threadIdx.x == 0) {
                // Release, GPU scope: acquired by every block's poll below.
                asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counter) : "memory");
                for (const long long start = clock64(); clock64() - start < DELAY;) {}
                for (count = 0; count < target && patience > 0; patience--)
                    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
            }
            __syncthreads();
        }
    }
};

// An edge element travels with its step in one 8-byte word, so it needs no fence. A slot is reused
// two steps later, by a thread that has since heard from the slot's reader. The tags that a replay
// leaves are overwritten before the next one looks for them.
struct alignas(128) HaloSlot {
    u64 word;
};

constexpr u32 SLOTS_A_TILE = 4;

__device__ HaloSlot* halo_slot(HaloSlot* slots, u32 tile, bool right, u32 step) {
    return slots + tile * SLOTS_A_TILE + right * 2 + step % 2;
}

// `patience` is shared by all of a thread's receives. Once it runs out the result is wrong, and
// the host's check says so.
__device__ u32 exchange(HaloSlot* own, const HaloSlot* other, u32 tag, u32 value, u32& patience) {
    u64 word = u64{tag} << 32 | value;
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(own), "l"(word) : "memory");
    for (; patience > 0; patience--) {
        asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(other) : "memory");
        if (word >> 32 == tag) break;
    }
    return static_cast<u32>(word);
}

// The stencil with each tile in shared memory, waiting for its two neighbours alone.
template <bool BUSY>
struct FusedByHalo {
    static __device__ void run(const Args& args) {
        __shared__ u32 rows[2][TILE + 2];
        u32* x = static_cast<u32*>(args.out);
        HaloSlot* slots = reinterpret_cast<HaloSlot*>(x + 2 * args.n * TILE);
        const u32 tile = blockIdx.x, lane = threadIdx.x;
        const bool right = lane == TILE - 1, on_edge = right || lane == 0;
        const u32 neighbour = right ? tile + 1 : tile - 1;
        u32 value = x[tile * TILE + lane], patience = 1 << 23;
        for (u32 step = 0; step < args.k; step++) {
            u32* row = rows[step % 2];
            row[lane + 1] = value;
            if (on_edge) {
                u32 beyond = value;
                if (neighbour < args.n)
                    beyond = exchange(halo_slot(slots, tile, right, step),
                                      halo_slot(slots, neighbour, !right, step), step + 1, value,
                                      patience);
                row[right ? TILE + 1 : 0] = beyond;
            }
            __syncthreads();
            if (BUSY) busy_wait(step, tile);
            value = mix(row[lane], value, row[lane + 2]);
        }
        x[tile * TILE + lane] = value;
    }
};

struct Shape {
    bool one_tile;
    u32 steps;
    void (*replay)(Words&, u32 steps);
    Sampling sampling;
    History history = new_history();

    u32 tiles() const { return one_tile ? 1 : gpu().sms; }

    Job empty_job() const {
        const u32 words = tiles() * TILE;
        const u32 halo_words = tiles() * SLOTS_A_TILE * sizeof(HaloSlot) / sizeof(u32);
        Job job = word_job(2 * words + halo_words, words, history, [*this, words](Words& all) {
            all.resize(2 * words);
            replay(all, steps);
        });
        const Words no_tags(halo_words);
        copy_bytes(static_cast<u32*>(job.memory.get()) + 2 * words, no_tags.data(),
                   halo_words * sizeof(u32));
        return job;
    }

    Launch step_launch(const Job& job, Kernel kernel, u32 step) const {
        u32 *x = static_cast<u32*>(job.memory.get()), *y = x + tiles() * TILE;
        Launch launch;
        launch.kernel = kernel;
        launch.blocks = launch.args.n = tiles();
        launch.args.in = step % 2 ? y : x;
        launch.args.out = step % 2 ? x : y;
        launch.args.k = step;
        return launch;
    }
};

template <class Work>
Variants launch_a_step(const Shape& shape) {
    const auto make = [shape] {
        Job job = shape.empty_job();
        job.program.loop_kernel = loop_kernel<Work>();
        std::vector<Launch>& launches = job.program.launches;
        for (u32 i = 0; i < shape.steps; i++) {
            launches.push_back(shape.step_launch(job, step<Work>, i));
            if (i > 0) launches.back().after = {i - 1};
        }
        launches.back().signals = true;
        return job;
    };
    Variants variants;
    add_peers(variants,
              {STREAM, STREAM.with_pdl().polled(), GRAPH_LINE, GRAPH_LINE.polled(),
               GRAPH_LINE.with_pdl(), GRAPH_LINE.with_pdl().polled(), graph_while(2).polled(),
               graph_while(50).with_pdl().polled()},
              shape.sampling, make);
    return variants;
}

// The only graph in which a slow tile holds up its neighbours alone.
Variant node_a_tile(const Shape& shape, bool quick) {
    const auto make = [shape, quick] {
        if (quick) throw Unavailable("too slow to build for --quick");
        Job job = shape.empty_job();
        const u32 tiles = shape.tiles();
        for (u32 i = 0; i < shape.steps; i++) {
            for (u32 tile = 0; tile < tiles; tile++) {
                Launch launch = shape.step_launch(job, step<Irregular>, i);
                launch.blocks = 1;
                launch.args.first_tile = tile;
                const u32 first = tile == 0 ? 0 : tile - 1, last = std::min(tile + 1, tiles - 1);
                for (u32 from = first; i > 0 && from <= last; from++)
                    launch.after.push_back((i - 1) * tiles + from);
                job.program.launches.push_back(launch);
            }
        }
        return job;
    };
    return timed("node-a-tile-" + GRAPH_FORKED.name(), Kind::Peer, GRAPH_FORKED, shape.sampling,
                 make);
}

template <class Fused>
Variant fused(const std::string& name, const Shape& shape) {
    return timed(name, Kind::Floor, STREAM.polled(), shape.sampling, [shape] {
        Job job = shape.empty_job();
        Launch launch = shape.step_launch(job, step<Fused>, shape.steps);
        launch.args.out = job.memory.get();
        launch.cooperative = !shape.one_tile;
        launch.signals = true;
        job.program.launches = {launch};
        return job;
    });
}

}  // namespace

Variants chain(bool quick) {
    const Shape shape{true, 1000, replay_stencil, Sampling{100, 0.08, 3}.scaled(quick)};
    Variants variants = launch_a_step<Stencil>(shape);
    variants.push_back(fused<FusedByHalo<false>>("fused-stream-poll", shape));
    return variants;
}

// The host takes longer than the GPU to work out a wide replay. So the next two scenarios leave
// time for every variant to take the same number of samples, and the host works them out once.
Variants stencil(bool quick) {
    const Shape shape{false, 1000, replay_stencil, Sampling{30, 1.0, 3}.scaled(quick)};
    Variants variants = launch_a_step<Stencil>(shape);
    variants.push_back(fused<FusedByGridSync<Stencil>>("fused-grid-sync", shape));
    variants.push_back(fused<FusedByHalo<false>>("fused-tagged-halo", shape));
    return variants;
}

Variants fork_join(bool quick) {
    const Shape shape{false, 1000, replay_fork_join, Sampling{24, 1.0, 3}.scaled(quick)};
    Variants variants = launch_a_step<ForkJoin>(shape);
    variants.push_back(fused<FusedByGridSync<ForkJoin>>("fused-grid-sync", shape));
    variants.push_back(fused<FusedByCounter<ForkJoin>>("fused-counter", shape));
    return variants;
}

Variants irregular(bool quick) {
    const Shape shape{false, 100, replay_stencil, Sampling{20, 0.1, 2}.scaled(quick)};
    Variants variants = launch_a_step<Irregular>(shape);
    variants.push_back(node_a_tile(shape, quick));
    variants.push_back(fused<FusedByGridSync<Irregular>>("fused-grid-sync", shape));
    variants.push_back(fused<FusedByHalo<true>>("fused-tagged-halo", shape));
    return variants;
}
