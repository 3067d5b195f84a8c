// Graphs of the ready-made tasks through the C++ header, on the CPU or the GPU.

#include <fstream>
#include <iterator>
#include <thread>
#include <tuple>

#include "expect.hpp"

using namespace perennial;
using namespace std::chrono_literals;
using Floats = std::vector<float>;

namespace {

// What a kernel of a given signature can be called with. These need no GPU, as they are not run.
struct Pair {
    const float* x;
    int n;
};
using Scale = decltype(std::declval<Kernel<void(const float*, float*, float)>>()(1, 32));
using Read = Access<float, false>;
using Write = Access<float, true>;
static_assert(std::is_invocable_v<Scale, Read, Write, float>);
static_assert(std::is_invocable_v<Scale, Buffer<float>, Binding<float>, Param<float>>);
static_assert(std::is_invocable_v<Scale, std::nullptr_t, Unordered<float>, int>);
static_assert(!std::is_invocable_v<Scale, Read, Write>, "one too few");
static_assert(!std::is_invocable_v<Scale, Write, Write, float>, "a write through a pointer to const");
static_assert(!std::is_invocable_v<Scale, Buffer<double>, Write, float>, "other elements");
static_assert(!std::is_invocable_v<Scale, Read, float*, float>, "a pointer that would order nothing");
static_assert(!std::is_invocable_v<Scale, Read, Write, Param<int>>, "a parameter of another type");
static_assert(!std::is_invocable_v<Scale, Read, Write, Read>, "a region for a value");
static_assert(std::is_invocable_v<decltype(std::declval<Kernel<void(Pair)>>()(1, 32)), Structure<Pair>>);
static_assert(!std::is_invocable_v<decltype(&Submission::after), Submission, CUstream_st**>, "a stream's address");

void parameters_and_bindings(const Runtime& runtime) {
    const Param<float> k(2);
    const Binding<float> x(4);
    const auto first = Buffer<float>::from(runtime, {1, 2, 3, 4}), out = Buffer<float>::pinned(runtime, 4);
    Graph graph(runtime);
    graph.add(task("scale", k, x.chunks(2).read(), out.chunks(2).write()));
    const Plan plan(runtime, graph);

    plan.with().bind(x, first).run();
    EXPECT(out.download() == Floats{2, 4, 6, 8});
    plan.with().set(k, 10).bind(x, Buffer<float>::from(runtime, {4, 3, 2, 1})).urgent().submit().wait();
    EXPECT(out.data()[0] == 40 && out.data()[3] == 10);

    // A submission that is kept holds only the latest value and buffer of each input.
    Submission kept = plan.with().set(k, 5).bind(x, out);
    const long owners = out.owner().use_count();
    kept.set(k, 3).bind(x, first).run();
    EXPECT(out.download() == Floats{3, 6, 9, 12} && out.owner().use_count() == owners - 1);

    EXPECT_ERROR(UNBOUND, "binding", plan.run());
    EXPECT_ERROR(WRONG_LENGTH, "too short", plan.with().bind(x, Buffer<float>(runtime, 3)).run());
    EXPECT_ERROR(WRONG_LENGTH, "3 elements", first.upload({1, 2, 3}));
    EXPECT_ERROR(WRONG_LENGTH, "do not fit", first.upload(out.data(), 1, SIZE_MAX / 4 + 1));
}

void regions(const Runtime& runtime) {
    const auto image = Buffer<double>::from(runtime, {0, 0, 0, 0, 1, 0, 0, 0, 0});
    const std::vector<double> weights{1, 2, 3, 4, 5, 6, 7, 8, 9};
    const Buffer<double> blurred(runtime, 9), total(runtime, 1), picked(runtime, 2);
    const Wire<double> parts(2);
    const Param<int> index(3);
    Graph graph(runtime);
    graph.add(task("convolve", image.grid(3, 2, 2).halo(1).read(), Buffer<double>::from(runtime, weights).read(), 1u,
                   blurred.grid(3, 2, 2).write()));
    graph.add(task("sum", blurred.ranges({{0, 2}, {2, 8}}).read(), parts.chunks(1).write()));
    graph.add(task("sum", parts.read(), total.write()));
    graph.add(task("copy", blurred.slice(1, 9).window(index, 2, 2).read(), picked.write()));
    Plan(runtime, graph).run();
    EXPECT(blurred.download() == weights);
    EXPECT(total.download()[0] == 36);
    EXPECT(picked.download() == std::vector<double>{8, 9});
}

void loops(const Runtime& runtime) {
    const auto a = Buffer<float>::from(runtime, {1});
    const auto flags = Buffer<int>::from(runtime, {0, 0, 1, 0});
    const Buffer<float> b(runtime, 1);
    const Buffer<int> done(runtime, 1), count(runtime, 1);
    const Param<unsigned> most(4);
    Graph body(runtime), graph(runtime);
    body.add(task("scale", 2.0f, a.read(), b.write()));
    body.add(task("copy", flags.window(Number::iteration(), 1, 1).read(), done.write()));
    graph.repeat(Loop(most).until_set(done).swap(a, b).count_into(count), body);
    const Plan plan(runtime, graph);
    plan.run();
    EXPECT(a.download()[0] == 8 && count.download()[0] == 3);
    plan.with().set(most, 2).run();
    EXPECT(a.download()[0] == 32 && count.download()[0] == 2);

    Graph never(runtime);
    never.repeat(Loop(4).while_set(done).swap(a, b), body);
    Plan(runtime, never).run();
    EXPECT(a.download()[0] == 32);

    EXPECT_ERROR(LIMIT, "count", graph.repeat((uint64_t{1} << 32) + 1, body));
    EXPECT_ERROR(LIMIT, "count", graph.repeat(-1, body));
    EXPECT_ERROR(ARGUMENT, "is signed", graph.repeat(Param<int>(3), body));
}

void an_object_that_was_moved_is_still_itself(const Runtime& runtime) {
    const auto from = Buffer<float>::from(runtime, {1, 2, 4}), total = Buffer<float>(runtime, 1);
    Buffer<int> zero(runtime, 1);
    Param<unsigned> two(2);
    Number index(two);
    Graph add(runtime), graph(runtime);
    const auto others = std::make_tuple(std::move(zero), std::move(two), std::move(index), std::move(add));

    add.add(task("axpy", 1.0f, from.window(index, 1, 1).read(), total.update()));
    graph.repeat(Loop(5).while_set(zero), add);
    graph.repeat(two, add);
    graph.if_else(zero, Graph(runtime), add);
    Plan(runtime, graph).run();
    EXPECT(total.download()[0] == 3 * 4);
}

void branches(const Runtime& runtime) {
    const Buffer<int> choice(runtime, 1), out(runtime, 5);
    const auto put = [&](size_t at, int value) {
        Graph arm(runtime);
        arm.add(task("fill", value, out.slice(at, at + 1).write()));
        return arm;
    };
    Graph graph(runtime);
    graph.add(task("fill", 0, out.write()));
    graph.if_else(choice, put(0, 1), put(0, 2));
    graph.switch_on(choice, {put(1, 3), put(1, 4)});
    graph.if_else(choice, put(2, 5));
    NodeOptions some;
    some.tiles_from = choice;
    graph.add(task("fill", 6, out.slice(3, 5).chunks(1).write()), some);
    const Plan plan(runtime, graph);
    const std::vector<int> expected[] = {{2, 3, 0, 0, 0}, {1, 4, 5, 6, 0}, {1, 0, 5, 6, 6}};
    for (int value = 0; value < 3; value++) {
        choice.upload({value});
        plan.run();
        EXPECT(out.download() == expected[value]);
    }
}

void mailboxes_waits_and_cancels(const Runtime& runtime) {
    const Mailbox<Pair> mailbox(runtime);
    const Outbox<Pair> outbox(runtime, 2);
    const Buffer<Pair> cell(runtime, 1);
    Graph graph(runtime);
    graph.receive_new(mailbox, cell, {"listen"});
    graph.send(cell, outbox);
    const Plan plan(runtime, graph);

    const Handle handle = plan.submit();
    EXPECT(!handle.poll() && !outbox.poll());
    EXPECT_ERROR(TIMEOUT, "not finished", handle.wait(1ms));
    EXPECT_ERROR(TIMEOUT, "not finished", outbox.wait(0.001s));
    mailbox.post({nullptr, 7});
    handle.wait(std::chrono::seconds::max());
    EXPECT(outbox.wait().n == 7);
    EXPECT(handle.poll());

    // Nothing more is posted, so these fill the ring.
    std::vector<Handle> waiting;
    EXPECT_ERROR(FULL, "wait", while (waiting.size() < 100) waiting.push_back(plan.with().no_wait().submit()));
    for (const Handle& one : waiting) one.cancel();
    EXPECT_ERROR(CANCELLED, "cancelled", waiting[0].wait());
    EXPECT_ERROR(CANCELLED, "cancelled", waiting[0].poll());
    EXPECT_ERROR(POISONED, "unfinished", cell.download());
}

void a_thread_that_waits_on_an_outbox_holds_up_no_other(const Runtime& runtime) {
    const Outbox<float> outbox(runtime, 1);
    float value = 0;
    std::thread waiter([&] { value = outbox.wait(); });
    // This also gives the waiter time to begin.
    for (int i = 0; i < 2; i++) EXPECT_ERROR(TIMEOUT, "not finished", outbox.wait(20ms));
    Graph graph(runtime);
    graph.send(Buffer<float>::from(runtime, {7}), outbox);
    Plan(runtime, graph).run();
    waiter.join();
    EXPECT(value == 7);
}

void failures(const Runtime& runtime) {
    const Buffer<float> x(runtime, 4), y(runtime, 3), out(runtime, 1);
    Graph graph(runtime), ring(runtime), lost(runtime);
    EXPECT_ERROR(NOT_FOUND, "no task `blur`", graph.add(task("blur")));
    EXPECT_ERROR(ARGUMENT, "is given `f64`", graph.add(task("scale<f32>", 2.0, x.read(), x.write())));
    EXPECT_ERROR(ARGUMENT, "fit no form of `scale`", graph.add(task("scale", 2, x.read(), x.write())));
    graph.add(task("dot", x.read(), y.read(), out.write()), {"uneven"});
    EXPECT_ERROR(TASK, "node `uneven`", Plan(runtime, graph).run());

    const perennial_node first = ring.add(task("copy", x.slice(0, 3).read(), y.write()), {"première"});
    ring.edge(ring.add(task("sum", y.read(), out.write())), first);
    EXPECT_ERROR(CYCLE, "première", Plan(runtime, ring));
    EXPECT_ERROR(ARGUMENT, "no node of this graph", graph.edge(first, first));
    lost.add(task("fill", 0.0f, x.write()), {"lost", "nowhere"});
    EXPECT_ERROR(NODE, "nowhere", Plan(runtime, lost));
}

void traces(const Runtime& runtime) {
    const Buffer<float> x(runtime, 64), y(runtime, 64);
    Graph part(runtime), graph(runtime);
    part.add(task("fill", 4.0f, x.write()), {"first", "side", 1us});
    graph.include(part);
    graph.add(task("sqrt", x.read(), y.write()), {"second"});
    EXPECT(graph.dot().find("second") != std::string::npos);

    const Trace trace = Plan(runtime, graph).trace(1);
    EXPECT(y.download() == Floats(64, 2));
    EXPECT(trace.node("first").end_ns <= trace.node("second").end_ns && trace.node("second").end_ns > 0);
    EXPECT(trace.summary().find("side") != std::string::npos);
    EXPECT_ERROR(NOT_FOUND, "third", trace.node("third"));
    trace.save("trace.json");
    std::ifstream file("trace.json");
    EXPECT(std::string(std::istreambuf_iterator<char>(file), {}).find("\"second\"") != std::string::npos);
}

void threads_and_pauses(const Runtime& runtime) {
    const auto one = Buffer<float>::from(runtime, {1}), total = Buffer<float>(runtime, 1);
    Graph graph(runtime);
    graph.add(task("axpy", 1.0f, one.read(), total.update()));
    const Plan plan(runtime, graph);
    std::vector<std::thread> threads;
    for (int i = 0; i < 3; i++) {
        threads.emplace_back([&] {
            for (int run = 0; run < 20; run++) plan.submit().wait();
        });
    }
    for (std::thread& thread : threads) thread.join();
    {
        const Pause pause(runtime);
        EXPECT(!plan.submit().poll() && !runtime.info().is_resident);
    }
    EXPECT(total.download()[0] == 61);
}

// Each view overlaps the next by half, so each node needs the one before it. kernels.cu has the GPU's test.
void overlapping_host_memory(const Runtime& runtime) {
    constexpr size_t VIEWS = 8, HALF = 4096;
    const auto memory = std::make_shared<Floats>((VIEWS + 1) * HALF, 1.0f);
    Graph graph(runtime);
    for (size_t i = 0; i < VIEWS; i++) {
        const auto view = Buffer<float>::borrow(runtime, memory->data() + i * HALF, 2 * HALF, memory);
        graph.add(task("scale", 2.0f, view.slice(0, HALF).read(), view.slice(HALF, 2 * HALF).write()));
    }
    EXPECT(memory.use_count() == VIEWS + 1);
    Plan(runtime, graph).run();
    EXPECT(memory->back() == 1 << VIEWS);
}

void a_plan_outlives_its_runtime(const Options& options) {
    std::optional<Runtime> runtime(options);
    const Plan plan(*runtime, Graph(*runtime));
    runtime.reset();
    EXPECT_ERROR(STOPPED, "runtime", plan.run());
}

void an_exception_cancels_what_its_runtime_would_wait_for(const Options& options) {
    std::optional<Handle> endless;
    EXPECT_ERROR(TIMEOUT, "not finished", {
        const Runtime runtime(options);
        Graph body(runtime), loop(runtime), graph(runtime);
        body.add(task("fill", 1.0f, Buffer<float>(runtime, 1).write()));
        loop.repeat(UINT32_MAX, body);
        graph.repeat(UINT32_MAX, loop);
        endless.emplace(Plan(runtime, graph).submit()).wait(1ms);
    });
    EXPECT_ERROR(CANCELLED, "cancelled", endless->wait());
}

}  // namespace

int main() {
    const perennial_partition side{"side", "1"};
    Options options;
    options.blocks = 3;
    options.ring = 4;
    options.partitions = &side;
    options.partition_count = 1;
    const Runtime runtime(options);
    EXPECT(runtime.info().blocks == 3);

    RUN(parameters_and_bindings, runtime);
    RUN(regions, runtime);
    RUN(loops, runtime);
    RUN(an_object_that_was_moved_is_still_itself, runtime);
    RUN(branches, runtime);
    RUN(mailboxes_waits_and_cancels, runtime);
    RUN(a_thread_that_waits_on_an_outbox_holds_up_no_other, runtime);
    RUN(failures, runtime);
    RUN(traces, runtime);
    RUN(threads_and_pauses, runtime);
    if (runtime.info().backend == PERENNIAL_BACKEND_CPU) RUN(overlapping_host_memory, runtime);
    RUN(a_plan_outlives_its_runtime, options);
    RUN(an_exception_cancels_what_its_runtime_would_wait_for, options);
    std::printf("The tests of graphs passed on %s.\n", runtime.info().device);
}
