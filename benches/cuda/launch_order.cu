// Ten small matrix squarings and one large, launched in either order.
#include "job.h"
#include "scenarios.h"
#include "step.cuh"

namespace {

constexpr u32 LARGE = 1600, SMALL = 100, SMALL_COUNT = 10;
constexpr u32 ELEMENTS = LARGE * LARGE + SMALL_COUNT * SMALL * SMALL;
constexpr u32 EDGE = 32, THREADS = 256, ROWS_A_THREAD = EDGE * EDGE / THREADS;

// Matrix 0 is the large one.
HOST_DEVICE u32 size_of(u32 matrix) { return matrix == 0 ? LARGE : SMALL; }
HOST_DEVICE u32 offset_of(u32 matrix) {
    return matrix == 0 ? 0 : LARGE * LARGE + (matrix - 1) * SMALL * SMALL;
}
HOST_DEVICE u32 tiles_across(u32 n) { return (n + EDGE - 1) / EDGE; }
HOST_DEVICE u32 tiles_of(u32 n) { return tiles_across(n) * tiles_across(n); }

// Adds one tile of the matrix's square to its output.
__device__ __forceinline__ void square_tile(const Args& args, u32 matrix, u32 tile) {
    __shared__ __align__(16) float left[EDGE][EDGE], right[EDGE][EDGE];
    const u32 n = size_of(matrix);
    const float* in = static_cast<const float*>(args.in) + offset_of(matrix);
    float* out = static_cast<float*>(args.out) + offset_of(matrix);
    const u32 x = threadIdx.x % EDGE, y = threadIdx.x / EDGE * ROWS_A_THREAD;
    const u32 row = tile / tiles_across(n) * EDGE + y, column = tile % tiles_across(n) * EDGE + x;
    const auto element = [&](u32 i, u32 j) { return i < n && j < n ? in[i * n + j] : 0.0f; };

    await_inputs(args);
    float sums[ROWS_A_THREAD] = {}, next_left[ROWS_A_THREAD], next_right[ROWS_A_THREAD];
    const auto fetch = [&](u32 base) {
        for (u32 r = 0; r < ROWS_A_THREAD; r++) {
            next_left[r] = element(row + r, base + x);
            next_right[r] = element(base + y + r, column);
        }
    };
    fetch(0);
    for (u32 base = 0; base < n; base += EDGE) {
        for (u32 r = 0; r < ROWS_A_THREAD; r++) {
            left[y + r][x] = next_left[r];
            right[y + r][x] = next_right[r];
        }
        __syncthreads();
        // These loads are under way during the products.
        fetch(base + EDGE);
#pragma unroll
        for (u32 k = 0; k < EDGE; k++)
            for (u32 r = 0; r < ROWS_A_THREAD; r++) sums[r] += left[y + r][k] * right[k][x];
        __syncthreads();
    }
    for (u32 r = 0; r < ROWS_A_THREAD; r++)
        if (row + r < n && column < n) out[(row + r) * n + column] += sums[r];
}

// `k` is the matrix.
struct Square {
    static __device__ void run(const Args& args) { square_tile(args, args.k, blockIdx.x); }
};

// All tiles in one grid, large first, rotated to begin at `first_tile`.
struct FusedSquares {
    static __device__ void run(const Args& args) {
        const u32 tile = (args.first_tile + blockIdx.x) % gridDim.x;
        const bool large = tile < tiles_of(LARGE);
        const u32 rest = tile - tiles_of(LARGE);
        square_tile(args, large ? 0 : 1 + rest / tiles_of(SMALL),
                    large ? tile : rest % tiles_of(SMALL));
    }
};

// Every value here is a whole number below 2^53, so the product is exact.
std::vector<double> times_vector(const float* matrix, const std::vector<double>& vector) {
    const std::size_t n = vector.size();
    std::vector<double> product(n);
    for (std::size_t i = 0; i < n; i++)
        for (std::size_t j = 0; j < n; j++) product[i] += matrix[i * n + j] * vector[j];
    return product;
}

// The inputs, and Freivalds' check of the outputs: out × probe = replays × in × (in × probe).
struct Matrices {
    std::vector<float> inputs, outputs;
    std::vector<double> probes[SMALL_COUNT + 1], squared[SMALL_COUNT + 1];

    Matrices() : inputs(ELEMENTS), outputs(ELEMENTS) {
        for (u32 i = 0; i < ELEMENTS; i++) inputs[i] = static_cast<int>(hash(i) % 7) - 3;
        for (u32 matrix = 0; matrix <= SMALL_COUNT; matrix++) {
            for (u32 j = 0; j < size_of(matrix); j++) probes[matrix].push_back(1 + hash(j) % 65536);
            const float* in = &inputs[offset_of(matrix)];
            squared[matrix] = times_vector(in, times_vector(in, probes[matrix]));
        }
    }

    void verify(const float* device_outputs, u32 replays) {
        copy_bytes(outputs.data(), device_outputs, ELEMENTS * sizeof(float));
        for (u32 matrix = 0; matrix <= SMALL_COUNT; matrix++) {
            const auto found = times_vector(&outputs[offset_of(matrix)], probes[matrix]);
            for (u32 row = 0; row < found.size(); row++)
                if (found[row] != replays * squared[matrix][row])
                    throw_wrong_result("the weighted sum of row " + std::to_string(row) +
                                           " of matrix " + std::to_string(matrix),
                                       replays, found[row], replays * squared[matrix][row]);
        }
    }
};

// A job with one launch, which names the buffers and nothing else yet.
Job matrix_job() {
    static Matrices matrices;
    const auto memory = device_array<float>(2 * ELEMENTS);
    float* outputs = memory.get() + ELEMENTS;
    copy_bytes(memory.get(), matrices.inputs.data(), ELEMENTS * sizeof(float));
    Launch launch;
    launch.threads = THREADS;
    launch.args.in = memory.get();
    launch.args.out = outputs;
    return {memory, {{launch}}, [outputs](u32 replays) { matrices.verify(outputs, replays); }};
}

// The large matrix has lane 0 to itself wherever there is another.
Job launch_a_matrix(bool small_first, u32 lanes) {
    Job job = matrix_job();
    std::vector<Launch>& launches = job.program.launches;
    launches.assign(SMALL_COUNT + 1, Launch(launches.front()));
    for (u32 i = 0; i <= SMALL_COUNT; i++) {
        const u32 matrix = small_first ? (i + 1) % (SMALL_COUNT + 1) : i;
        launches[i].kernel = step<Square>;
        launches[i].blocks = tiles_of(size_of(matrix));
        launches[i].args.k = matrix;
        launches[i].lane = matrix == 0 || lanes < 2 ? 0 : 1 + matrix % (lanes - 1);
        launches[i].pdl = Pdl::WaitLast;
    }
    return job;
}

Job fused(bool small_first) {
    Job job = matrix_job();
    Launch& launch = job.program.launches.front();
    launch.kernel = step<FusedSquares>;
    launch.blocks = tiles_of(LARGE) + SMALL_COUNT * tiles_of(SMALL);
    launch.args.first_tile = small_first ? tiles_of(LARGE) : 0;
    return job;
}

}  // namespace

Variants launch_order(bool quick) {
    const Sampling sampling = Sampling{30, 0.1, 3}.scaled(quick);
    Variants variants;
    for (const Way& way : {STREAM, STREAM.with_pdl(), streams(2), streams(8), GRAPH_FORKED,
                           GRAPH_FORKED.polled(), GRAPH_LINE, graph_lines(2),
                           GRAPH_LINE.with_pdl().polled()})
        for (const bool small_first : {true, false})
            variants.push_back(timed(way.name() + (small_first ? "-small-first" : "-large-first"),
                                     Kind::Peer, way, sampling,
                                     [=] { return launch_a_matrix(small_first, way.lanes); }));
    for (const bool small_first : {true, false})
        variants.push_back(timed(small_first ? "fused-small-first" : "fused-large-first",
                                 Kind::Floor, STREAM, sampling, [=] { return fused(small_first); }));
    return variants;
}
