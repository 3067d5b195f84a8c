// Gives each function null and wrong arguments. Each has to be refused with a message that names it.
// scripts/check_c.sh fails if the library has a function that is not called here.

#include <perennial.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int refusals;

static void expect(perennial_status status, perennial_status expected, const char *words, int line) {
    const char *message = status == PERENNIAL_OK ? "" : perennial_error_message();
    refusals += status != PERENNIAL_OK;
    if (status == expected && strstr(message, words)) return;
    fprintf(stderr, "%s:%d: status %u, and not %u with \"%s\": %s\n", __FILE__, line, status, expected, words, message);
    _Exit(1);
}

#define OK(call) expect(call, PERENNIAL_OK, "", __LINE__)
#define FAILS(status, words, call) expect(call, PERENNIAL_ERROR_##status, words, __LINE__)
#define BAD(name, call) FAILS(ARGUMENT, "`" name "`", call)
#define HOLDS(condition) expect((condition) ? PERENNIAL_OK : PERENNIAL_ERROR_INTERNAL, PERENNIAL_OK, "", __LINE__)
#define ARGS(...) (perennial_arg[]){__VA_ARGS__}, sizeof((perennial_arg[]){__VA_ARGS__}) / sizeof(perennial_arg)
#define INPUT(input) &(perennial_submission){.inputs = (perennial_input[]){input}, .input_count = 1}
#define F32 PERENNIAL_F32

// Good objects.
static perennial_runtime *runtime;
static perennial_region *x, *cell, *binding, *part;
static perennial_param *param;
static perennial_mailbox *mailbox;
static perennial_outbox *outbox;
static perennial_graph *graph;
static perennial_plan *plan;
static perennial_handle *handle;
static perennial_trace *trace;
static perennial_code *code;

// Places for results.
static perennial_runtime *new_runtime;
static perennial_region *region;
static perennial_graph *new_graph;
static perennial_plan *new_plan;
static perennial_code *new_code;
static perennial_kernels *kernels;
static perennial_type type;
static perennial_node_time times;
static const char *text;
static float value;
static size_t size;
static bool flag;

static const char PTX[] = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry idle() { ret; }\n";
static const perennial_launch LAUNCH = {{1}, {32}, 0};

static void make_objects(void) {
    OK(perennial_runtime_new(&(perennial_options){.flags = PERENNIAL_NO_CACHE, .blocks = 2}, &runtime));
    OK(perennial_buffer_new(runtime, F32, 1, &x));
    OK(perennial_buffer_new(runtime, PERENNIAL_U32, 1, &cell));
    OK(perennial_binding_new(F32, 1, &binding));
    OK(perennial_region_slice(x, 0, 1, &part));
    OK(perennial_param_new(F32, &value, &param));
    OK(perennial_mailbox_new(runtime, F32, &mailbox));
    OK(perennial_outbox_new(runtime, F32, 1, &outbox));
    OK(perennial_graph_new(runtime, &graph));
    OK(perennial_graph_add_task(graph, "fill", ARGS(perennial_value_of(param), perennial_write(x)), NULL, NULL));
    OK(perennial_plan_new(runtime, graph, &plan));
    OK(perennial_submit(plan, NULL, &handle));
    OK(perennial_trace_new(plan, NULL, 0, &trace));
    OK(perennial_code_from_ptx(PTX, &code));
}

// `bad` stands in turn for each object that a function needs.
static void objects(void *bad) {
    perennial_pause *pause;
    perennial_mailbox *new_mailbox;
    perennial_outbox *new_outbox;
    perennial_trace *new_trace;
    perennial_kernel *kernel;
    perennial_info info;
    void *pointer;
    BAD("runtime", perennial_runtime_info(bad, &info));
    BAD("runtime", perennial_runtime_cancel(bad));
    BAD("runtime", perennial_runtime_pause(bad, &pause));
    BAD("runtime", perennial_buffer_new(bad, F32, 1, &region));
    BAD("runtime", perennial_buffer_pinned(bad, F32, 1, &region));
    BAD("runtime", perennial_buffer_borrow(bad, F32, &value, 1, NULL, NULL, &region));
    BAD("runtime", perennial_mailbox_new(bad, F32, &new_mailbox));
    BAD("runtime", perennial_outbox_new(bad, F32, 1, &new_outbox));
    BAD("runtime", perennial_graph_new(bad, &new_graph));
    BAD("runtime", perennial_plan_new(bad, graph, &new_plan));
    BAD("runtime", perennial_kernels_load(bad, &code, 1, &kernels));
    BAD("runtime", perennial_graph_from_cuda(bad, &value, &code, 1, NULL, 0, &new_graph));

    BAD("buffer", perennial_buffer_upload(bad, 0, &value, 4));
    BAD("buffer", perennial_buffer_download(bad, 0, &value, 4));
    BAD("buffer", perennial_buffer_pointer(bad, &pointer));
    BAD("region", perennial_region_length(bad, &size));
    BAD("region", perennial_region_slice(bad, 0, 1, &region));
    BAD("region", perennial_region_window(bad, cell, 1, 1, &region));
    BAD("region", perennial_region_chunks(bad, 1, &region));
    BAD("region", perennial_region_ranges(bad, NULL, 0, &region));
    BAD("region", perennial_region_grid(bad, 1, 1, 1, &region));
    BAD("region", perennial_region_halo(bad, 1, &region));

    perennial_arg (*const accesses[])(perennial_region *) = {perennial_read, perennial_write, perennial_update,
                                                             perennial_atomic, perennial_scatter};
    for (int i = 0; i < 5; i++) BAD("region", perennial_graph_add_task(graph, "fill", ARGS(accesses[i](bad)), NULL, NULL));
    BAD("param", perennial_graph_add_task(graph, "fill", ARGS(perennial_value_of(bad)), NULL, NULL));
    BAD("graph", perennial_graph_add_task(bad, "fill", NULL, 0, NULL, NULL));
    BAD("graph", perennial_graph_edge(bad, 1, 1));
    BAD("graph", perennial_graph_include(bad, graph));
    BAD("part", perennial_graph_include(graph, bad));
    BAD("graph", perennial_graph_dot(bad, &text));
    BAD("graph", perennial_graph_add_loop(bad, graph, &(perennial_loop){0}, NULL, NULL));
    BAD("body", perennial_graph_add_loop(graph, bad, &(perennial_loop){0}, NULL, NULL));
    BAD("b", perennial_graph_add_loop(graph, graph, &(perennial_loop){.swaps = &(perennial_swap){x, bad}, .swap_count = 1}, NULL, NULL));
    BAD("graph", perennial_graph_add_if(bad, cell, graph, NULL, NULL, NULL));
    BAD("condition", perennial_graph_add_if(graph, bad, graph, NULL, NULL, NULL));
    BAD("then", perennial_graph_add_if(graph, cell, bad, NULL, NULL, NULL));
    BAD("graph", perennial_graph_add_switch(bad, cell, &graph, 1, NULL, NULL));
    BAD("selector", perennial_graph_add_switch(graph, bad, &graph, 1, NULL, NULL));
    BAD("arms[1]", perennial_graph_add_switch(graph, cell, (perennial_graph *[]){graph, bad}, 2, NULL, NULL));

    BAD("mailbox", perennial_mailbox_post(bad, &value, 4));
    BAD("outbox", perennial_outbox_poll(bad, &value, 4, &flag));
    BAD("outbox", perennial_outbox_wait(bad, &value, 4, 0));
    BAD("graph", perennial_graph_add_receive(bad, mailbox, x, false, NULL, NULL));
    BAD("mailbox", perennial_graph_add_receive(graph, bad, x, false, NULL, NULL));
    BAD("into", perennial_graph_add_receive(graph, mailbox, bad, false, NULL, NULL));
    BAD("graph", perennial_graph_add_send(bad, x, outbox, NULL, NULL));
    BAD("from", perennial_graph_add_send(graph, bad, outbox, NULL, NULL));
    BAD("outbox", perennial_graph_add_send(graph, x, bad, NULL, NULL));

    BAD("graph", perennial_plan_new(runtime, bad, &new_plan));
    BAD("plan", perennial_submit(bad, NULL, NULL));
    BAD("plan", perennial_run(bad, NULL));
    BAD("inputs[0]", perennial_run(plan, INPUT(perennial_set(bad, &value, 4))));
    BAD("inputs[0]", perennial_run(plan, INPUT(perennial_bind(bad, x))));
    BAD("buffer", perennial_run(plan, INPUT(perennial_bind(binding, bad))));
    BAD("handle", perennial_wait(bad, 0));
    BAD("handle", perennial_poll(bad, &flag));
    BAD("handle", perennial_cancel(bad));
    BAD("handle", perennial_stream_wait(NULL, bad));
    BAD("plan", perennial_trace_new(bad, NULL, 0, &new_trace));
    BAD("trace", perennial_trace_node(bad, "fill", &times));
    BAD("trace", perennial_trace_summary(bad, &text));
    BAD("trace", perennial_trace_save(bad, "trace.json"));

    BAD("code", perennial_code_only(bad, NULL, 0, &new_code));
    BAD("code[0]", perennial_kernels_load(runtime, (perennial_code *[]){bad}, 1, &kernels));
    BAD("code[0]", perennial_graph_from_cuda(runtime, &value, (perennial_code *[]){bad}, 1, NULL, 0, &new_graph));
    BAD("kernels", perennial_kernels_get(bad, "idle", &kernel));
    BAD("kernels", perennial_kernels_variable(bad, "table", &region));
    BAD("kernel", perennial_kernel_parameters(bad, NULL, 0, &size));
    BAD("graph", perennial_graph_add_kernel(bad, NULL, &LAUNCH, NULL, 0, NULL, NULL));
    BAD("kernel", perennial_graph_add_kernel(graph, bad, &LAUNCH, NULL, 0, NULL, NULL));
    if (!bad) return;

    // These may be null.
    BAD("index", perennial_region_window(x, bad, 1, 1, &region));
    BAD("otherwise", perennial_graph_add_if(graph, cell, graph, bad, NULL, NULL));
    BAD("tiles_from", perennial_graph_add_task(graph, "fill", NULL, 0, &(perennial_node_options){.tiles_from = bad}, NULL));
    BAD("count_from", perennial_graph_add_loop(graph, graph, &(perennial_loop){.count_from = bad}, NULL, NULL));
    BAD("while_set", perennial_graph_add_loop(graph, graph, &(perennial_loop){.while_set = bad}, NULL, NULL));
    BAD("until_set", perennial_graph_add_loop(graph, graph, &(perennial_loop){.until_set = bad}, NULL, NULL));
    BAD("count_into", perennial_graph_add_loop(graph, graph, &(perennial_loop){.count_into = bad}, NULL, NULL));
}

static void null_results(void) {
    BAD("runtime", perennial_runtime_new(NULL, NULL));
    BAD("info", perennial_runtime_info(runtime, NULL));
    BAD("pause", perennial_runtime_pause(runtime, NULL));
    BAD("element", perennial_type_new("half", 2, 2, NULL));
    BAD("param", perennial_param_new(F32, &value, NULL));
    BAD("buffer", perennial_buffer_new(runtime, F32, 1, NULL));
    BAD("pointer", perennial_buffer_pointer(x, NULL));
    BAD("binding", perennial_binding_new(F32, 1, NULL));
    BAD("wire", perennial_wire_new(F32, 1, NULL));
    BAD("result", perennial_region_chunks(x, 1, NULL));
    BAD("length", perennial_region_length(x, NULL));
    BAD("is_taken", perennial_outbox_poll(outbox, &value, 4, NULL));
    BAD("text", perennial_graph_dot(graph, NULL));
    BAD("plan", perennial_plan_new(runtime, graph, NULL));
    BAD("has_ended", perennial_poll(handle, NULL));
    BAD("text", perennial_trace_summary(trace, NULL));
    BAD("code", perennial_code_from_ptx(PTX, NULL));
    BAD("kernels", perennial_kernels_load(runtime, &code, 1, NULL));
    BAD("count", perennial_kernel_parameters(NULL, NULL, 0, NULL));
}

static void null_data(void) {
    perennial_param *new_param;
    BAD("name", perennial_type_new(NULL, 2, 2, &type));
    BAD("value", perennial_param_new(F32, NULL, &new_param));
    BAD("partitions", perennial_runtime_new(&(perennial_options){.partition_count = 1}, &new_runtime));
    BAD("blocks", perennial_runtime_new(&(perennial_options){.partitions = &(perennial_partition){"a", NULL}, .partition_count = 1}, &new_runtime));
    BAD("pointer", perennial_buffer_borrow(runtime, F32, NULL, 1, NULL, NULL, &region));
    BAD("data", perennial_buffer_upload(x, 0, NULL, 4));
    BAD("data", perennial_buffer_download(x, 0, NULL, 4));
    OK(perennial_buffer_upload(x, 0, NULL, 0));
    BAD("ranges", perennial_region_ranges(x, NULL, 1, &region));
    BAD("name", perennial_graph_add_task(graph, NULL, NULL, 0, NULL, NULL));
    BAD("arguments", perennial_graph_add_task(graph, "fill", NULL, 2, NULL, NULL));
    BAD("value", perennial_graph_add_task(graph, "fill", ARGS(perennial_value(F32, NULL)), NULL, NULL));
    BAD("value", perennial_graph_add_kernel(graph, NULL, &LAUNCH, ARGS(perennial_bytes(NULL, 4)), NULL, NULL));
    BAD("launch", perennial_graph_add_kernel(graph, NULL, NULL, NULL, 0, NULL, NULL));
    BAD("how", perennial_graph_add_loop(graph, graph, NULL, NULL, NULL));
    BAD("swaps", perennial_graph_add_loop(graph, graph, &(perennial_loop){.swap_count = 1}, NULL, NULL));
    BAD("arms", perennial_graph_add_switch(graph, cell, NULL, 1, NULL, NULL));
    BAD("value", perennial_mailbox_post(mailbox, NULL, 4));
    BAD("value", perennial_outbox_wait(outbox, NULL, 4, 0));
    BAD("inputs", perennial_run(plan, &(perennial_submission){.input_count = 1}));
    BAD("value", perennial_run(plan, INPUT(perennial_set(param, NULL, 4))));
    BAD("name", perennial_trace_node(trace, NULL, &times));
    BAD("path", perennial_trace_save(trace, NULL));
    BAD("ptx", perennial_code_from_ptx(NULL, &new_code));
    BAD("path", perennial_code_from_file(NULL, &new_code));
    BAD("source", perennial_code_from_cuda(NULL, NULL, 0, NULL, 0, &new_code));
    BAD("options[0]", perennial_code_from_cuda("", NULL, 0, (const char *[]){NULL}, 1, &new_code));
    BAD("cuda_graph", perennial_graph_from_cuda(runtime, NULL, &code, 1, NULL, 0, &new_graph));
}

static void wrong_settings(void) {
    BAD("backend", perennial_runtime_new(&(perennial_options){.backend = 3}, &new_runtime));
    BAD("flags", perennial_runtime_new(&(perennial_options){.flags = 1 << 20}, &new_runtime));
    BAD("flags", perennial_runtime_new(&(perennial_options){.flags = PERENNIAL_BACKEND_CPU}, &new_runtime));
    BAD("flags", perennial_run(plan, &(perennial_submission){.flags = PERENNIAL_SPIN}));
    BAD("reserved", perennial_runtime_new(&(perennial_options){.reserved = {0, 1}}, &new_runtime));
    BAD("module_path", perennial_runtime_new(&(perennial_options){.flags = PERENNIAL_WIDE, .module_path = "m"}, &new_runtime));
    FAILS(MODULE, "no/such", perennial_runtime_new(&(perennial_options){.module_path = "no/such"}, &new_runtime));
    FAILS(CONFIG, "power of two", perennial_runtime_new(&(perennial_options){.ring = 3}, &new_runtime));
    FAILS(LIMIT, "blocks", perennial_runtime_new(&(perennial_options){.blocks = UINT32_MAX}, &new_runtime));
    FAILS(CONFIG, "`many`", perennial_runtime_new(&(perennial_options){.partitions = &(perennial_partition){"a", "many"}, .partition_count = 1}, &new_runtime));
    BAD("flags", perennial_run(plan, &(perennial_submission){.flags = 8}));
    BAD("stream", perennial_run(plan, &(perennial_submission){.stream = &value}));
    BAD("options", perennial_graph_add_send(graph, x, outbox, &(perennial_node_options){.tiles = 2}, NULL));
    BAD("tiles", perennial_graph_add_kernel(graph, NULL, &LAUNCH, NULL, 0, &(perennial_node_options){.tiles = 1}, NULL));
    BAD("how", perennial_graph_add_loop(graph, graph, &(perennial_loop){.while_set = cell, .until_set = cell}, NULL, NULL));
}

static void wrong_values(void) {
    BAD("element", perennial_buffer_new(runtime, 0, 1, &region));
    BAD("element", perennial_buffer_pinned(runtime, 99, 1, &region));
    FAILS(ARGUMENT, "alignment 3", perennial_type_new("odd", 6, 3, &type));
    FAILS(ARGUMENT, "words", perennial_wire_new(PERENNIAL_U8, 4, &region));
    region = x;
    FAILS(OUT_OF_MEMORY, "bytes", perennial_buffer_new(runtime, F32, SIZE_MAX, &region));
    HOLDS(region == NULL);
    FAILS(WRONG_LENGTH, "do not fit", perennial_buffer_upload(x, SIZE_MAX, &value, 4));
    FAILS(WRONG_LENGTH, "4 bytes from byte 2 on", perennial_buffer_download(x, 2, &value, 4));
    BAD("data", perennial_buffer_download(x, 0, &value, SIZE_MAX));
    BAD("buffer", perennial_buffer_upload(part, 0, &value, 4));
    BAD("binding", perennial_run(plan, INPUT(perennial_bind(x, x))));
    FAILS(WRONG_LENGTH, "2 bytes", perennial_run(plan, INPUT(perennial_set(param, &value, 2))));
    FAILS(NOT_FOUND, "binding", perennial_run(plan, INPUT(perennial_bind(binding, x))));
    FAILS(WRONG_LENGTH, "2 bytes", perennial_mailbox_post(mailbox, &value, 2));
    FAILS(ARGUMENT, "`u32`", perennial_graph_add_send(graph, cell, outbox, NULL, NULL));
    FAILS(ARGUMENT, "32-bit integer", perennial_graph_add_if(graph, x, graph, NULL, NULL, NULL));
    FAILS(ARGUMENT, "32-bit integer", perennial_region_window(x, param, 1, 1, &region));
    BAD("b", perennial_graph_add_loop(graph, graph, &(perennial_loop){.swaps = &(perennial_swap){x, cell}, .swap_count = 1}, NULL, NULL));
    BAD("from", perennial_graph_edge(graph, 0, 0));
    FAILS(ARGUMENT, "UTF-8", perennial_graph_add_task(graph, "\xff", NULL, 0, NULL, NULL));
    BAD("perennial_arg", perennial_graph_add_task(graph, "fill", &(perennial_arg){0}, 1, NULL, NULL));
    FAILS(ARGUMENT, "for a kernel", perennial_graph_add_task(graph, "fill", ARGS(perennial_touches(perennial_read(x))), NULL, NULL));
    BAD("perennial_field", perennial_graph_add_kernel(graph, NULL, &LAUNCH, ARGS(perennial_field(0, perennial_read(x))), NULL, NULL));
    FAILS(FILE, "no/such", perennial_trace_save(trace, "no/such/trace.json"));
    FAILS(FILE, "no/such", perennial_code_from_file("no/such.ptx", &new_code));
    FAILS(MODULE, "", perennial_code_from_ptx("__global__ void idle() {}", &new_code));
    FAILS(NOT_FOUND, "busy", perennial_code_only(code, (const char *[]){"busy"}, 1, &new_code));
}

static void copies_onto_themselves(void) {
    void *memory;
    OK(perennial_buffer_pinned(runtime, F32, 2, &region));
    OK(perennial_buffer_pointer(region, &memory));
    FAILS(ALIASED, "own memory", perennial_buffer_upload(region, 0, memory, 8));
    FAILS(ALIASED, "own memory", perennial_buffer_download(region, 0, (char *)memory + 4, 4));
    OK(perennial_buffer_upload(x, 0, memory, 4));
}

static void calls_in_a_forked_child(void) {
    const pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);  // Rust reports a panic there for the last two.
        FAILS(FORKED, "fork", perennial_run(plan, NULL));
        FAILS(FORKED, "fork", perennial_cancel(handle));
        FAILS(FORKED, "fork", perennial_mailbox_post(mailbox, &value, 4));
        _exit(0);
    }
    int outcome;
    HOLDS(waitpid(child, &outcome, 0) == child && outcome == 0);
}

// A thread's own variables have been destroyed by now, as for a static C++ destructor.
static void calls_at_exit(void) {
    BAD("plan", perennial_run(NULL, NULL));
    OK(perennial_graph_dot(graph, &text));
    HOLDS(strstr(text, "fill"));
}

static void count_call(void *calls) { ++*(int *)calls; }

int main(void) {
    make_objects();
    atexit(calls_at_exit);
    OK(perennial_graph_dot(graph, &text));
    char *before = strcpy(malloc(strlen(text) + 1), text);

    perennial_region *released;
    OK(perennial_buffer_new(runtime, F32, 1, &released));
    OK(perennial_release(released));
    BAD("object", perennial_release(released));
    BAD("object", perennial_release(&value));
    OK(perennial_release(NULL));

    // No function takes a pause, so it is of the wrong type for all.
    perennial_pause *pause;
    OK(perennial_wait(handle, PERENNIAL_FOREVER));
    OK(perennial_runtime_pause(runtime, &pause));
    void *bad[] = {NULL, released, &value, pause};
    for (int i = 0; i < 4; i++) objects(bad[i]);
    FAILS(ARGUMENT, "is a perennial_pause, and has to be a perennial_plan", perennial_run(bad[3], NULL));
    OK(perennial_release(pause));

    null_results();
    null_data();
    wrong_settings();
    wrong_values();
    copies_onto_themselves();
    calls_in_a_forked_child();

    int calls = 0;
    BAD("element", perennial_buffer_borrow(runtime, 0, &value, 1, count_call, &calls, &region));
    HOLDS(calls == 1);

    perennial_info info;
    OK(perennial_runtime_info(runtime, &info));
    if (info.fallback) FAILS(NO_GPU, info.fallback, perennial_kernels_load(runtime, &code, 1, &kernels));

    // None of that has changed the graph, or harmed the runtime.
    OK(perennial_graph_dot(graph, &text));
    HOLDS(strcmp(before, text) == 0);
    free(before);
    OK(perennial_run(plan, INPUT(perennial_set(param, &(float){5}, 4))));
    OK(perennial_buffer_download(x, 0, &value, 4));
    HOLDS(value == 5);
    OK(perennial_release(runtime));
    printf("%d wrong calls were refused.\n", refusals);
    return 0;
}
