// Perennial runs graphs of short tasks and CUDA kernels on one resident GPU kernel.
// This file is generated from c/src by `make c-header`.
//
// A program makes a runtime and buffers, adds nodes to a graph, makes a plan of that, and submits the plan.
// A node runs a CUDA kernel, or a task that is built in. It is cut into tiles, each of which one block runs.
//
// - A function returns PERENNIAL_OK, or an error whose message `perennial_error_message` gives.
// - Each object is given back with `perennial_release`, in any order. Graphs, plans and submissions keep
//   the buffers, parameters and kernels that they use, but not a runtime, a mailbox or an outbox.
// - An object that is null, released or of another type is an error. Any thread may use any object.
// - A pointer to data may be null only where that is said, or with a count of zero. It has to be valid
//   during the call, and is not kept. Strings are UTF-8 and end in a NUL.
// - In a structure of settings, zero means the default. So begin with `= {0}`.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A timeout that never ends.
#define PERENNIAL_FOREVER 18446744073709551615ull

// The GPU if there is one, and else the CPU. The variable `PERENNIAL_BACKEND` decides if it is set.
#define PERENNIAL_BACKEND_AUTO 0

// The GPU, or an error.
#define PERENNIAL_BACKEND_CUDA 1

// Threads of the CPU, which run the ready-made tasks and no CUDA kernel.
#define PERENNIAL_BACKEND_CPU 2

// Leaves the ready-made tasks out. The driver then has far less to compile, at each load too.
#define PERENNIAL_KERNELS_ONLY 256

// Has 1,024 threads a block, and not 256. A kernel with barriers needs as many as its own block has.
#define PERENNIAL_WIDE 512

// A wait holds its core for as long as it lasts. By default it begins to sleep after 2 ms.
#define PERENNIAL_SPIN 1024

// Keeps no parts of buffers in shared memory between tasks, which leaves more of it for kernels.
#define PERENNIAL_NO_CACHE 2048

// Lets the submission overtake ordinary work at the next tile boundary.
#define PERENNIAL_URGENT 1

// Gives `PERENNIAL_ERROR_FULL` where the call would wait for room.
#define PERENNIAL_NO_WAIT 2

// Has the submission start once the work that is now in `stream` has ended. The call does not wait.
#define PERENNIAL_AFTER_STREAM 4

// The text of some kernels, read but not loaded. Making it needs no GPU.
typedef struct perennial_code perennial_code;

// Nodes, which give the results that they would give one by one in the order added. A tile waits only
// for earlier tiles that write what it uses, or use what it writes. A call that fails changes nothing.
typedef struct perennial_graph perennial_graph;

// A submission, which ends as done, failed or cancelled.
typedef struct perennial_handle perennial_handle;

// A `__global__` function that a runtime can run as a node.
typedef struct perennial_kernel perennial_kernel;

// The kernels and the variables of one `perennial_code`, in one runtime.
typedef struct perennial_kernels perennial_kernels;

// The latest value from the host, for running work. Releasing it fails work that waits for a new one.
typedef struct perennial_mailbox perennial_mailbox;

// A ring of values from running work to the host. Releasing it fails work that waits for room.
typedef struct perennial_outbox perennial_outbox;

// A value that each submission can set, with no new plan.
typedef struct perennial_param perennial_param;

// Keeps a runtime's kernel off the GPU.
typedef struct perennial_pause perennial_pause;

// A graph that has been checked, scheduled and uploaded, to be submitted any number of times.
typedef struct perennial_plan perennial_plan;

// Elements, and the part of them that each tile of a node touches. A buffer, a binding and a wire are
// regions in which each tile has everything. A kernel's tiles are its blocks.
//
// A slice that is out of range, or a chunk of no elements, is an error when a graph that uses it is planned.
// That error names the node.
typedef struct perennial_region perennial_region;

// One resident kernel on one GPU, or threads that do its work on the CPU.
typedef struct perennial_runtime perennial_runtime;

// When each tile of one run started and ended, by the device's clock.
typedef struct perennial_trace perennial_trace;

// `PERENNIAL_OK`, or what sort of thing went wrong. Each keeps its number, and more may come.
typedef uint32_t perennial_status;

// Blocks that are kept for the nodes which name them.
typedef struct {
    // What nodes call it.
    const char *name;
    // A count "4", a share "25%", a range "0..8", "even", "odd" or a stride "1/4". With ",lend" after
    // it, the blocks also run nodes that name no partition.
    const char *blocks;
} perennial_partition;

// A runtime's settings.
typedef struct {
    // One of `PERENNIAL_BACKEND_*`.
    uint32_t backend;
    // Which GPU, as CUDA numbers them.
    uint32_t device;
    // Any of `PERENNIAL_KERNELS_ONLY`, `PERENNIAL_WIDE`, `PERENNIAL_SPIN` and `PERENNIAL_NO_CACHE`.
    uint32_t flags;
    // How many blocks run tasks. The default is one for each multiprocessor.
    uint32_t blocks;
    // How many submissions that depend on each other can be in flight: a power of two, 256 by default.
    size_t ring;
    // How long the kernel stays with nothing to do: 1 ms by default, or `PERENNIAL_FOREVER`.
    // `cudaFree` and `cudaDeviceSynchronize` wait until it leaves.
    uint64_t park_after_ns;
    // How long it stays while it is busy: 5 ms by default, or `PERENNIAL_FOREVER`.
    uint64_t max_residency_ns;
    // Other nodes run on the blocks that these leave.
    const perennial_partition *partitions;
    // How many there are.
    size_t partition_count;
    // A file of Rust tasks from `perennial_build::Module::save`, in place of the ready-made ones. It is
    // code, and is trusted as a shared library is.
    const char *module_path;
    // Zero.
    uint64_t reserved[4];
} perennial_options;

// What a runtime runs on. The strings last as long as the runtime.
typedef struct {
    // `PERENNIAL_BACKEND_CUDA` or `PERENNIAL_BACKEND_CPU`.
    uint32_t backend;
    // Blocks that run tasks.
    uint32_t blocks;
    // Threads in a block.
    uint32_t threads;
    // How many times the resident kernel has been launched.
    uint32_t launches;
    // Whether it is on the GPU now.
    bool is_resident;
    // The GPU's name, or "CPU".
    const char *device;
    // Why `PERENNIAL_BACKEND_AUTO` had to take the CPU, or null.
    const char *fallback;
} perennial_info;

// The type of a buffer's elements or of a value: one of `PERENNIAL_U8` to `PERENNIAL_F64`, or one
// from `perennial_type_new`.
typedef uint32_t perennial_type;

// The elements from `start` up to `end`, which is left out.
typedef struct {
    // The first.
    size_t start;
    // One more than the last.
    size_t end;
} perennial_range;

// An argument of a task or a kernel. Make it with `perennial_read` or one of the functions after that,
// and leave its fields alone. They cannot fail: it is checked when its node is added.
typedef struct {
    uint32_t kind;
    uint32_t place;
    const void *object;
    size_t detail;
    size_t offset;
} perennial_arg;

// A node's settings.
typedef struct {
    // Its name in errors, drawings and traces.
    const char *name;
    // The partition that runs it. For a loop or a branch, the default for the nodes inside.
    const char *partition;
    // For a task or a kernel: about how long one tile takes. Without it, the plan measures that.
    uint64_t cost_ns;
    // For a task whose regions do not say so: how many tiles it has.
    size_t tiles;
    // For a task or a kernel: how many of its tiles run. A parameter or a region of one 32-bit integer.
    const void *tiles_from;
} perennial_node_options;

// Names a node of one graph, for `perennial_graph_edge`.
typedef uint64_t perennial_node;

// What stands between `<<<` and `>>>`. A second or third dimension of zero counts as one.
typedef struct {
    // Blocks in x, y and z.
    uint32_t grid[3];
    // Threads in x, y and z.
    uint32_t block[3];
    // Bytes of dynamic shared memory.
    uint32_t shared_bytes;
} perennial_launch;

// Two whole buffers of one type and length that exchange their contents after each iteration. So a
// body that reads `a` and writes `b` leaves its latest result in `a`.
typedef struct {
    // One of them.
    perennial_region *a;
    // The other.
    perennial_region *b;
} perennial_swap;

// How a loop runs. `while_set`, `until_set` and `count_into` are each one 32-bit integer, or null.
typedef struct {
    // How many times it runs. With a condition, this is the limit.
    uint32_t count;
    // A parameter of `uint32_t` to use in place of `count`.
    perennial_param *count_from;
    // It runs while this is not zero, which is tested before each iteration.
    perennial_region *while_set;
    // Or it runs until this is not zero, which is tested after each.
    perennial_region *until_set;
    // Where the number of iterations that ran is written.
    perennial_region *count_into;
    // The buffers that it swaps.
    const perennial_swap *swaps;
    // How many pairs there are.
    size_t swap_count;
} perennial_loop;

// What a submission gives a parameter or a binding. Make it with `perennial_set` or `perennial_bind`,
// and leave its fields alone.
typedef struct {
    const void *target;
    const void *value;
    size_t bytes;
} perennial_input;

// How a plan is submitted.
typedef struct {
    // Its parameters and bindings. Each binding of the plan needs one.
    const perennial_input *inputs;
    // How many there are.
    size_t input_count;
    // Any of `PERENNIAL_URGENT`, `PERENNIAL_NO_WAIT` and `PERENNIAL_AFTER_STREAM`.
    uint32_t flags;
    // For `PERENNIAL_AFTER_STREAM`: a `cudaStream_t`. Null is the legacy default stream.
    void *stream;
} perennial_submission;

// A node's times in a trace.
typedef struct {
    // When its first tile started.
    uint64_t start_ns;
    // When its last tile ended.
    uint64_t end_ns;
    // The time that blocks spent running it, added up.
    uint64_t running_ns;
    // The time that blocks had nothing to do but wait for its inputs, added up.
    uint64_t waiting_ns;
} perennial_node_time;

// The call did what it was asked.
#define PERENNIAL_OK 0

// The GPU was asked for, and cannot be used.
#define PERENNIAL_ERROR_NO_GPU 1

// A setting of the runtime is wrong, or the driver is too old for the call.
#define PERENNIAL_ERROR_CONFIG 2

// A module or a kernel cannot be loaded.
#define PERENNIAL_ERROR_MODULE 3

// A node cannot be planned.
#define PERENNIAL_ERROR_NODE 4

// Nodes wait for each other in a cycle.
#define PERENNIAL_ERROR_CYCLE 5

// A limit of Perennial's or of the GPU's was passed.
#define PERENNIAL_ERROR_LIMIT 6

// An allocation failed.
#define PERENNIAL_ERROR_OUT_OF_MEMORY 7

// An argument is null or wrong, and no more exact status fits.
#define PERENNIAL_ERROR_ARGUMENT 8

// The data does not fit, or a buffer is too short for its use.
#define PERENNIAL_ERROR_WRONG_LENGTH 9

// There is no such task, kernel, node, parameter or binding.
#define PERENNIAL_ERROR_NOT_FOUND 10

// A binding was left with no buffer.
#define PERENNIAL_ERROR_UNBOUND 11

// Two buffers that have to be apart share memory.
#define PERENNIAL_ERROR_ALIASED 12

// The memory or the stream is of another sort, runtime, GPU or context than the call needs.
#define PERENNIAL_ERROR_WRONG_PLACE 13

// The call cannot be made now, as a stream is being captured.
#define PERENNIAL_ERROR_BUSY 14

// A submission with `PERENNIAL_NO_WAIT` would have had to wait.
#define PERENNIAL_ERROR_FULL 15

// A task or a kernel failed, and its submission with it.
#define PERENNIAL_ERROR_TASK 16

// The submission was cancelled.
#define PERENNIAL_ERROR_CANCELLED 17

// A buffer was left half written by a submission that failed or was cancelled.
#define PERENNIAL_ERROR_POISONED 18

// A wait ran out of time. The work goes on.
#define PERENNIAL_ERROR_TIMEOUT 19

// The runtime has been released.
#define PERENNIAL_ERROR_STOPPED 20

// The runtime belongs to the process from which this one was forked.
#define PERENNIAL_ERROR_FORKED 21

// The driver reported an error.
#define PERENNIAL_ERROR_CUDA 22

// The driver reported an error that has ended the context, such as a GPU fault.
#define PERENNIAL_ERROR_CONTEXT_LOST 23

// A file cannot be read or written.
#define PERENNIAL_ERROR_FILE 100

// A bug in Perennial stopped the call.
#define PERENNIAL_ERROR_INTERNAL 101

// `uint8_t`
#define PERENNIAL_U8 1

// `int8_t`
#define PERENNIAL_I8 2

// `uint16_t`
#define PERENNIAL_U16 3

// `int16_t`
#define PERENNIAL_I16 4

// `uint32_t`
#define PERENNIAL_U32 5

// `int32_t`
#define PERENNIAL_I32 6

// `uint64_t`
#define PERENNIAL_U64 7

// `int64_t`
#define PERENNIAL_I64 8

// `float`
#define PERENNIAL_F32 9

// `double`
#define PERENNIAL_F64 10

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Gives back an object of any type, or does nothing with null. Releasing a runtime finishes the work
// that was submitted, and stops it. Releasing a handle leaves its work to run.
perennial_status perennial_release(void *object);

// The message of this thread's latest error, or "". The thread's next error may overwrite it.
const char *perennial_error_message(void);

// Makes a runtime. `options` may be null. The kernel is not launched until there is work.
perennial_status perennial_runtime_new(const perennial_options *options, perennial_runtime **runtime);

// Says what a runtime runs on.
perennial_status perennial_runtime_info(perennial_runtime *runtime, perennial_info *info);

// Cancels every submission in flight, so that releasing the runtime does not wait for an endless loop.
perennial_status perennial_runtime_cancel(perennial_runtime *runtime);

// Makes the kernel leave the GPU until `pause` is released. Unfinished work then goes on where it
// was. Submissions are still taken meanwhile, and none ends until then.
perennial_status perennial_runtime_pause(perennial_runtime *runtime, perennial_pause **pause);

// Declares a type, such as a structure or a half. For a kernel only its size counts. A Rust task
// also needs `name` to be what it calls the type. The same three arguments give the same type.
perennial_status perennial_type_new(const char *name, size_t size, size_t align, perennial_type *element);

// Makes a parameter of the type `element`. `value` is its default, for submissions that do not set it.
perennial_status perennial_param_new(perennial_type element, const void *value, perennial_param **param);

// Makes a buffer of `length` zeros on the device.
perennial_status perennial_buffer_new(perennial_runtime *runtime,
                                      perennial_type element,
                                      size_t length,
                                      perennial_region **buffer);

// Makes a buffer of `length` zeros in pinned memory. Tasks reach it over the bus, and the host can use
// it in place at `perennial_buffer_pointer`, while no work on it is in flight.
perennial_status perennial_buffer_pinned(perennial_runtime *runtime,
                                         perennial_type element,
                                         size_t length,
                                         perennial_region **buffer);

// Makes a buffer over `length` elements of device memory, or on the CPU of host memory, with no copy.
// It may overlap others, and work on them is then ordered by address.
// Ordering it with other CUDA code is up to the caller.
//
// The memory has to stay until the buffer, and each region, graph, plan and submission that uses it, has
// gone. Some time after that, unless the process ends first, `done(context)` is called on any thread and may
// free it. It is also called if this function fails. `done` may be null.
perennial_status perennial_buffer_borrow(perennial_runtime *runtime,
                                         perennial_type element,
                                         void *pointer,
                                         size_t length,
                                         void (*done)(void *context),
                                         void *context,
                                         perennial_region **buffer);

// Copies `bytes` to a buffer, from its byte `offset` on, after the work in flight that uses it.
perennial_status perennial_buffer_upload(perennial_region *buffer,
                                         size_t offset,
                                         const void *data,
                                         size_t bytes);

// Copies `bytes` from a buffer, from its byte `offset` on, after the work in flight that writes it.
perennial_status perennial_buffer_download(perennial_region *buffer, size_t offset, void *data, size_t bytes);

// Gives a buffer's address, for other CUDA code. Ordering that code is up to the caller.
perennial_status perennial_buffer_pointer(perennial_region *buffer, void **pointer);

// Makes a stand-in for the first `length` elements of a buffer that each submission binds.
perennial_status perennial_binding_new(perennial_type element, size_t length, perennial_region **binding);

// Makes a wire: a few values with no buffer behind them, which one task writes and later tasks of the same
// graph read. Kernels cannot use one.
perennial_status perennial_wire_new(perennial_type element, size_t length, perennial_region **wire);

// The elements from `start` up to `end`, which is left out.
perennial_status perennial_region_slice(perennial_region *region,
                                        size_t start,
                                        size_t end,
                                        perennial_region **result);

// `length` elements from `index * stride` on, where `index` is known only when the node runs. It is a
// parameter or a region of one 32-bit integer, or null for the iteration of the innermost loop.
perennial_status perennial_region_window(perennial_region *region,
                                         const void *index,
                                         size_t stride,
                                         size_t length,
                                         perennial_region **result);

// Gives tile `t` the `size` elements from `t * size` on. The last may have fewer.
perennial_status perennial_region_chunks(perennial_region *region, size_t size, perennial_region **result);

// Gives tile `t` the elements `ranges[t]`.
perennial_status perennial_region_ranges(perennial_region *region,
                                         const perennial_range *ranges,
                                         size_t count,
                                         perennial_region **result);

// Sees the region as an image with rows of `width`, and gives each tile a rectangle, row by row.
perennial_status perennial_region_grid(perennial_region *region,
                                       size_t width,
                                       size_t tile_width,
                                       size_t tile_height,
                                       perennial_region **result);

// Widens each chunk or rectangle by `halo` elements on every side, as far as the region goes.
perennial_status perennial_region_halo(perennial_region *region, size_t halo, perennial_region **result);

// Gives the number of a region's elements.
perennial_status perennial_region_length(perennial_region *region, size_t *length);

// A region that is only read.
perennial_arg perennial_read(perennial_region *region);

// A region that is written in full, and not read. No two tiles may have the same element.
perennial_arg perennial_write(perennial_region *region);

// A region that is read and written. No two tiles may have the same element.
perennial_arg perennial_update(perennial_region *region);

// A region that is changed by atomics. Tiles may share elements.
perennial_arg perennial_atomic(perennial_region *region);

// A region that is written here and there. Tiles may share elements.
perennial_arg perennial_scatter(perennial_region *region);

// One `element`, which is copied from `value` when the node is added.
perennial_arg perennial_value(perennial_type element, const void *value);

// The value that each submission gives a parameter.
perennial_arg perennial_value_of(perennial_param *param);

// For a kernel: a value of any type, which is copied when the node is added. A pointer that is passed
// in this way orders nothing.
perennial_arg perennial_bytes(const void *value, size_t bytes);

// For a kernel: puts a region's pointer, or a parameter, in the structure that the argument before it
// passes, at byte `offset`.
perennial_arg perennial_field(size_t offset, perennial_arg field);

// For a kernel: a region that it touches, and that none of its parameters points to.
perennial_arg perennial_touches(perennial_arg region);

// Makes an empty graph, for the tasks and the kernels of `runtime`.
perennial_status perennial_graph_new(perennial_runtime *runtime, perennial_graph **graph);

// Adds a node that runs the task `name`, such as "add". The arguments choose between "add<f32>" and
// "add<f64>". Here and wherever a node is added, `options` and `node` may be null.
perennial_status perennial_graph_add_task(perennial_graph *graph,
                                          const char *name,
                                          const perennial_arg *arguments,
                                          size_t count,
                                          const perennial_node_options *options,
                                          perennial_node *node);

// Makes all of the node `to` wait for all of the node `from`, whatever their regions.
perennial_status perennial_graph_edge(perennial_graph *graph, perennial_node from, perennial_node to);

// Adds all the nodes that `part` has now, as if they had been added here.
perennial_status perennial_graph_include(perennial_graph *graph, perennial_graph *part);

// Gives the nodes and their edges in Graphviz's DOT language. The text lasts until this thread is
// given the next, by this function or by `perennial_trace_summary`.
perennial_status perennial_graph_dot(perennial_graph *graph, const char **text);

// Reads PTX, as `nvcc -ptx`, NVRTC or Triton writes it.
perennial_status perennial_code_from_ptx(const char *ptx, perennial_code **code);

// Reads a file of PTX.
perennial_status perennial_code_from_file(const char *path, perennial_code **code);

// Compiles CUDA source with NVRTC, which is loaded now. `templates` names the instances that are
// wanted, such as "scale<float>", and `options` are NVRTC's.
perennial_status perennial_code_from_cuda(const char *source,
                                          const char *const *templates,
                                          size_t template_count,
                                          const char *const *options,
                                          size_t option_count,
                                          perennial_code **code);

// Leaves out all the kernels but those named, as when another in the file cannot be loaded.
perennial_status perennial_code_only(perennial_code *code,
                                     const char *const *names,
                                     size_t count,
                                     perennial_code **result);

// Adds the kernels of `count` pieces of code to a runtime, with one compilation and one relaunch, and
// fills `kernels` with as many objects. Plans stay valid. The error for kernels that cannot work names
// each, with its reason.
perennial_status perennial_kernels_load(perennial_runtime *runtime,
                                        perennial_code *const *code,
                                        size_t count,
                                        perennial_kernels **kernels);

// Finds a kernel by its symbol or by its C++ name: "scale", "ns::scale" or "scale<float>".
perennial_status perennial_kernels_get(perennial_kernels *kernels,
                                       const char *name,
                                       perennial_kernel **kernel);

// Gives a `__device__` or `__constant__` variable as a buffer of `PERENNIAL_U8`.
perennial_status perennial_kernels_variable(perennial_kernels *kernels,
                                            const char *name,
                                            perennial_region **buffer);

// Gives the number of a kernel's parameters, and the sizes in bytes of the first `capacity`.
perennial_status perennial_kernel_parameters(perennial_kernel *kernel,
                                             size_t *sizes,
                                             size_t capacity,
                                             size_t *count);

// Adds a node that runs a kernel. The number and the sizes of the arguments are checked.
//
// A region is passed as the pointer to its first element. If it is shared out among tiles, it says what
// each block touches, and edges are block by block. Nothing checks that the kernel keeps to its regions.
perennial_status perennial_graph_add_kernel(perennial_graph *graph,
                                            perennial_kernel *kernel,
                                            const perennial_launch *launch,
                                            const perennial_arg *arguments,
                                            size_t count,
                                            const perennial_node_options *options,
                                            perennial_node *node);

// Makes a graph from a `cudaGraph_t` of kernel, memset, memcpy, empty and child nodes, which may then
// be destroyed. It loads the kernels that it needs from `code`. If some nodes cannot be converted, the
// error lists them all.
//
// The nodes' memory, and the program's own copy of their kernels, have to stay while the graph is in use.
// Its runs follow each other. To order it with other nodes, plans, uploads and downloads, give the regions
// that it reads and writes as `uses`, each from `perennial_read`, `perennial_write` or `perennial_update`.
perennial_status perennial_graph_from_cuda(perennial_runtime *runtime,
                                           void *cuda_graph,
                                           perennial_code *const *code,
                                           size_t code_count,
                                           const perennial_arg *uses,
                                           size_t use_count,
                                           perennial_graph **graph);

// Makes a mailbox, for a type whose size is a multiple of 4 bytes. It holds zeros until the first post.
perennial_status perennial_mailbox_new(perennial_runtime *runtime,
                                       perennial_type element,
                                       perennial_mailbox **mailbox);

// Replaces the value. It never waits, and the device never sees a mix of two values.
perennial_status perennial_mailbox_post(perennial_mailbox *mailbox, const void *value, size_t bytes);

// Makes an outbox for `capacity` values, of a type whose size is a multiple of 4 bytes.
perennial_status perennial_outbox_new(perennial_runtime *runtime,
                                      perennial_type element,
                                      size_t capacity,
                                      perennial_outbox **outbox);

// Takes the oldest value if there is one, and says whether there was.
perennial_status perennial_outbox_poll(perennial_outbox *outbox, void *value, size_t bytes, bool *is_taken);

// Takes the oldest value, waiting for one for at most `timeout_ns`, which may be `PERENNIAL_FOREVER`.
// A sender's failure does not end the wait: give a timeout, and then poll its handle.
perennial_status perennial_outbox_wait(perennial_outbox *outbox,
                                       void *value,
                                       size_t bytes,
                                       uint64_t timeout_ns);

// Adds a node that copies a mailbox's value to the one element of `into`. With `only_new`, it first
// waits for a value that has not been received yet.
perennial_status perennial_graph_add_receive(perennial_graph *graph,
                                             perennial_mailbox *mailbox,
                                             perennial_region *into,
                                             bool only_new,
                                             const perennial_node_options *options,
                                             perennial_node *node);

// Adds a node that appends the one element of `from` to an outbox, waiting for room.
perennial_status perennial_graph_add_send(perennial_graph *graph,
                                          perennial_region *from,
                                          perennial_outbox *outbox,
                                          const perennial_node_options *options,
                                          perennial_node *node);

// Adds a loop of the nodes that `body` has now.
perennial_status perennial_graph_add_loop(perennial_graph *graph,
                                          perennial_graph *body,
                                          const perennial_loop *how,
                                          const perennial_node_options *options,
                                          perennial_node *node);

// Adds a branch that runs `then` if `condition`, one 32-bit integer, is not zero. Else it runs
// `otherwise`, which may be null.
perennial_status perennial_graph_add_if(perennial_graph *graph,
                                        perennial_region *condition,
                                        perennial_graph *then,
                                        perennial_graph *otherwise,
                                        const perennial_node_options *options,
                                        perennial_node *node);

// Adds a branch that runs the arm whose index is `selector`, one 32-bit integer, if there is such an arm.
perennial_status perennial_graph_add_switch(perennial_graph *graph,
                                            perennial_region *selector,
                                            perennial_graph *const *arms,
                                            uint32_t count,
                                            const perennial_node_options *options,
                                            perennial_node *node);

// Gives a parameter a value, which is copied when the plan is submitted.
perennial_input perennial_set(perennial_param *param, const void *value, size_t bytes);

// Puts a buffer in the place of a binding.
perennial_input perennial_bind(perennial_region *binding, perennial_region *buffer);

// Checks the nodes that `graph` has now, schedules them and uploads them.
perennial_status perennial_plan_new(perennial_runtime *runtime,
                                    perennial_graph *graph,
                                    perennial_plan **plan);

// Submits a plan, with no CUDA call while the kernel is resident. `how` and `handle` may be null.
// Submissions give the results that they would give one after another.
perennial_status perennial_submit(perennial_plan *plan,
                                  const perennial_submission *how,
                                  perennial_handle **handle);

// Submits a plan, and waits for it to end. `how` may be null.
perennial_status perennial_run(perennial_plan *plan, const perennial_submission *how);

// Waits for a submission to end, for at most `timeout_ns`, which may be `PERENNIAL_FOREVER`, and gives
// its outcome. The message of a timeout says what is running, and what waits for what.
perennial_status perennial_wait(perennial_handle *handle, uint64_t timeout_ns);

// Says whether a submission has ended. If it has, this gives its outcome.
perennial_status perennial_poll(perennial_handle *handle, bool *has_ended);

// Asks a submission to stop at the next tile boundary, or never to start. It may still finish first.
// If it stops, a buffer that it was to write gives `PERENNIAL_ERROR_POISONED` until all of it is rewritten.
perennial_status perennial_cancel(perennial_handle *handle);

// Has the work that is put in `stream`, a `cudaStream_t`, from now on wait for a submission to end,
// however it ends. The call does not wait. Null is the legacy default stream.
perennial_status perennial_stream_wait(void *stream, perennial_handle *handle);

// Runs a plan `warm_up` times and then once more, and gives the trace of the last run. `how` may be
// null, and its one flag can be `PERENNIAL_URGENT`.
perennial_status perennial_trace_new(perennial_plan *plan,
                                     const perennial_submission *how,
                                     uint32_t warm_up,
                                     perennial_trace **trace);

// Gives the times of the first node that ran and has this name.
perennial_status perennial_trace_node(perennial_trace *trace, const char *name, perennial_node_time *time);

// Gives a table of the nodes, the partitions and the critical path. The text lasts as that of
// `perennial_graph_dot` does.
perennial_status perennial_trace_summary(perennial_trace *trace, const char **text);

// Writes a trace as JSON, for Perfetto or Chrome.
perennial_status perennial_trace_save(perennial_trace *trace, const char *path);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
