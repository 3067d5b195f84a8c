// Perennial for C++17: perennial.h with owners, types and exceptions. That header describes each call.
// A copy of an object is the same object, which is released with its last copy.
#pragma once

#include <perennial.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

// What a cudaStream_t and a cudaGraph_t point to. So this needs no header of CUDA's.
struct CUstream_st;
struct CUgraph_st;

namespace perennial {

// Any std::chrono duration converts to this with no overflow. One of over 584 years never ends.
using Duration = std::chrono::duration<double, std::nano>;

// What every failing call throws.
class Error : public std::runtime_error {
public:
    Error(perennial_status status, const std::string& message) : runtime_error(message), status_(status) {}
    perennial_status status() const noexcept { return status_; }

private:
    perennial_status status_;
};

inline void check(perennial_status status) {
    if (status != PERENNIAL_OK) throw Error(status, perennial_error_message());
}

namespace detail {

// Calls a C function whose last argument is its result.
template <class Result, class Function, class... Arguments>
Result result(Function function, Arguments... arguments) {
    Result made{};
    check(function(arguments..., &made));
    return made;
}

template <class C>
class Object {
public:
    // A move copies too. It would leave null behind, which some C functions take for "none".
    Object(const Object&) = default;
    Object& operator=(const Object&) = default;

    // For the C functions. It stays this object's to release.
    C* get() const noexcept { return owner_.get(); }
    const std::shared_ptr<C>& owner() const noexcept { return owner_; }

protected:
    explicit Object(std::shared_ptr<C> owner) : owner_(std::move(owner)) {}
    explicit Object(C* made) : owner_(made, perennial_release) {}

    template <class... Parameters, class... Arguments>
    explicit Object(perennial_status (*make)(Parameters...), Arguments... arguments)
        : Object(result<C*>(make, arguments...)) {}

private:
    std::shared_ptr<C> owner_;
};

// These keep alive what a C structure points to, until the call that reads the structure.
using Owner = std::shared_ptr<const void>;
using Kept = std::vector<Owner>;

// Whether a copy of its bytes can stand for it. CUDA's __half2 can, and is not trivially copyable.
template <class T>
constexpr bool is_plain = std::is_trivially_destructible_v<T> && !std::is_polymorphic_v<T>;

template <class C>
C* keep_object(Kept& kept, const Object<C>& object) {
    kept.push_back(object.owner());
    return object.get();
}

template <class T>
auto pointers(const std::vector<T>& objects) {
    std::vector<decltype(objects[0].get())> all;
    for (const T& object : objects) all.push_back(object.get());
    return all;
}

inline std::vector<const char*> pointers(const std::vector<std::string>& strings) {
    std::vector<const char*> all;
    for (const std::string& string : strings) all.push_back(string.c_str());
    return all;
}

inline uint64_t nanoseconds(Duration time) {
    if (time.count() >= 0x1p64) return PERENNIAL_FOREVER;
    return time.count() > 0 ? static_cast<uint64_t>(time.count()) : 0;
}

// Keeps a parameter out of a template's deduction, so that its argument is converted.
template <class T>
using Same = typename std::enable_if<true, T>::type;

}  // namespace detail

// Specialise this with the name that a Rust task has for a type of yours. Kernels need no name.
template <class T>
inline const char* type_name() {
    return typeid(T).name();
}

template <class T>
perennial_type type_of() {
    static_assert(detail::is_plain<T>, "an element is copied to the GPU byte by byte");
    if constexpr (std::is_same_v<T, float>) {
        return PERENNIAL_F32;
    } else if constexpr (std::is_same_v<T, double>) {
        return PERENNIAL_F64;
    } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8) {
        constexpr perennial_type width = sizeof(T) == 1   ? PERENNIAL_U8
                                         : sizeof(T) == 2 ? PERENNIAL_U16
                                         : sizeof(T) == 4 ? PERENNIAL_U32
                                                          : PERENNIAL_U64;
        return width + (std::is_signed_v<T> ? PERENNIAL_I8 - PERENNIAL_U8 : 0);
    } else {
        static const auto declared =
            detail::result<perennial_type>(perennial_type_new, type_name<T>(), sizeof(T), alignof(T));
        return declared;
    }
}

// ---- Runtimes

struct Options : perennial_options {
    // Takes `flags`, such as PERENNIAL_KERNELS_ONLY. Set `backend` and the other fields afterwards.
    Options(uint32_t with_flags = 0) : perennial_options() { flags = with_flags; }
};

// It stops when its last copy goes. Its plans and buffers do not keep it running. It first finishes the work in
// flight, or cancels that if it goes because of an exception.
class Runtime : public detail::Object<perennial_runtime> {
public:
    explicit Runtime(const Options& options = {}) : Object(make(options)) {}
    perennial_info info() const { return detail::result<perennial_info>(perennial_runtime_info, get()); }

private:
    static std::shared_ptr<perennial_runtime> make(const Options& options) {
        const auto release = [before = std::uncaught_exceptions()](perennial_runtime* runtime) {
            if (std::uncaught_exceptions() > before) perennial_runtime_cancel(runtime);
            perennial_release(runtime);
        };
        return {detail::result<perennial_runtime*>(perennial_runtime_new, &options), release};
    }
};

// Keeps the kernel off the GPU for as long as it lives.
class Pause : public detail::Object<perennial_pause> {
public:
    [[nodiscard]] explicit Pause(const Runtime& runtime) : Object(perennial_runtime_pause, runtime.get()) {}
};

// ---- Data

template <class T>
class Param : public detail::Object<perennial_param> {
public:
    explicit Param(const T& value) : Object(perennial_param_new, type_of<T>(), &value) {}
};

// A region, and what a node does with it.
struct AnyAccess {
    perennial_arg arg;
    detail::Owner region;
};

template <class T, bool Writes>
struct Access : AnyAccess {};

template <class T>
class Region;

// A 32-bit integer that is known only when a node runs: a parameter, or a region of one element.
class Number {
public:
    // The iteration of the innermost loop.
    static Number iteration() { return {}; }
    Number() = default;
    // As for an Object, a move copies.
    Number(const Number&) = default;
    Number& operator=(const Number&) = default;
    template <class T>
    Number(const Param<T>& param) : object_(param.owner()) {}
    template <class T>
    Number(const Region<T>& cell) : object_(cell.owner()) {}
    const void* get() const noexcept { return object_.get(); }

private:
    detail::Owner object_;
};

template <class T>
class Region : public detail::Object<perennial_region> {
public:
    Region slice(size_t start, size_t end) const { return Region(perennial_region_slice, get(), start, end); }
    Region chunks(size_t size) const { return Region(perennial_region_chunks, get(), size); }
    Region halo(size_t size) const { return Region(perennial_region_halo, get(), size); }
    Region ranges(const std::vector<perennial_range>& parts) const {
        return Region(perennial_region_ranges, get(), parts.data(), parts.size());
    }
    Region grid(size_t width, size_t tile_width, size_t tile_height) const {
        return Region(perennial_region_grid, get(), width, tile_width, tile_height);
    }
    Region window(const Number& index, size_t stride, size_t length) const {
        return Region(perennial_region_window, get(), index.get(), stride, length);
    }

    Access<T, false> read() const { return {{perennial_read(get()), owner()}}; }
    Access<T, true> write() const { return {{perennial_write(get()), owner()}}; }
    Access<T, true> update() const { return {{perennial_update(get()), owner()}}; }
    Access<T, true> atomic() const { return {{perennial_atomic(get()), owner()}}; }
    Access<T, true> scatter() const { return {{perennial_scatter(get()), owner()}}; }

protected:
    using Object::Object;
};

template <class T>
class Buffer : public Region<T> {
public:
    // Zeros on the device.
    Buffer(const Runtime& runtime, size_t size)
        : Buffer(size, perennial_buffer_new, runtime.get(), type_of<T>(), size) {}

    static Buffer from(const Runtime& runtime, const std::vector<T>& values) {
        Buffer buffer(runtime, values.size());
        buffer.upload(values);
        return buffer;
    }

    static Buffer pinned(const Runtime& runtime, size_t size) {
        return Buffer(size, perennial_buffer_pinned, runtime.get(), type_of<T>(), size);
    }

    // Device memory of yours, or host memory if the runtime is on the CPU. `lender` is kept for as long as
    // Perennial may use that.
    static Buffer borrow(const Runtime& runtime, T* pointer, size_t size, std::shared_ptr<void> lender = {}) {
        using Lender = std::shared_ptr<void>;
        const perennial_type element = type_of<T>();
        void (*done)(void*) = [](void* kept) { delete static_cast<Lender*>(kept); };
        return Buffer(size, perennial_buffer_borrow, runtime.get(), element, pointer, size, done,
                      new Lender(std::move(lender)));
    }

    size_t size() const noexcept { return size_; }
    T* data() const { return static_cast<T*>(detail::result<void*>(perennial_buffer_pointer, this->get())); }

    void upload(const T* values, size_t count, size_t start = 0) const {
        check(perennial_buffer_upload(this->get(), bytes(start), values, bytes(count)));
    }

    // Replaces all its elements.
    void upload(const std::vector<T>& values) const {
        if (values.size() != size_) {
            throw Error(PERENNIAL_ERROR_WRONG_LENGTH, std::to_string(values.size()) +
                                                          " elements were given for a buffer of " +
                                                          std::to_string(size_));
        }
        upload(values.data(), size_);
    }

    void download(T* values, size_t count, size_t start = 0) const {
        check(perennial_buffer_download(this->get(), bytes(start), values, bytes(count)));
    }

    std::vector<T> download() const {
        std::vector<T> values(size_);
        download(values.data(), size_);
        return values;
    }

private:
    friend class Kernels;

    template <class... Parameters, class... Arguments>
    Buffer(size_t size, perennial_status (*make)(Parameters...), Arguments... arguments)
        : Region<T>(make, arguments...), size_(size) {}

    // Saturates, so that a huge count is refused and does not wrap round to one that fits.
    static size_t bytes(size_t count) { return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T); }

    size_t size_;
};

template <class T>
class Binding : public Region<T> {
public:
    explicit Binding(size_t size) : Region<T>(perennial_binding_new, type_of<T>(), size) {}
};

template <class T>
class Wire : public Region<T> {
public:
    explicit Wire(size_t size) : Region<T>(perennial_wire_new, type_of<T>(), size) {}
};

template <class T>
class Mailbox : public detail::Object<perennial_mailbox> {
public:
    explicit Mailbox(const Runtime& runtime) : Object(perennial_mailbox_new, runtime.get(), type_of<T>()) {}
    void post(const T& value) const { check(perennial_mailbox_post(get(), &value, sizeof value)); }
};

template <class T>
class Outbox : public detail::Object<perennial_outbox> {
public:
    Outbox(const Runtime& runtime, size_t capacity)
        : Object(perennial_outbox_new, runtime.get(), type_of<T>(), capacity) {}

    std::optional<T> poll() const {
        T value{};
        if (!detail::result<bool>(perennial_outbox_poll, get(), &value, sizeof value)) return std::nullopt;
        return value;
    }

    T wait(Duration timeout = Duration::max()) const {
        T value{};
        check(perennial_outbox_wait(get(), &value, sizeof value, detail::nanoseconds(timeout)));
        return value;
    }
};

// ---- Calls of tasks and of kernels

namespace detail {

// Some arguments, with all that they point to.
struct Arguments {
    std::vector<perennial_arg> all;
    Kept kept;

    void append(const Arguments& more) {
        all.insert(all.end(), more.all.begin(), more.all.end());
        kept.insert(kept.end(), more.kept.begin(), more.kept.end());
    }

    void add(const AnyAccess& access) {
        all.push_back(access.arg);
        kept.push_back(access.region);
    }

    template <class T>
    void add(const Param<T>& param) {
        all.push_back(perennial_value_of(keep_object(kept, param)));
    }

    template <class T, class = std::enable_if_t<!std::is_base_of_v<AnyAccess, T>>>
    void add(const T& value) {
        static_assert(!std::is_base_of_v<Object<perennial_region>, T>,
                      "say what the task does with a region: x.read(), x.write() or x.update()");
        all.push_back(perennial_value(type_of<T>(), keep(value)));
    }

    template <class T>
    void add_bytes(const T& value) {
        all.push_back(perennial_bytes(keep(value), sizeof value));
    }

    template <class T>
    const void* keep(const T& value) {
        static_assert(is_plain<T>, "a value is copied to the GPU byte by byte");
        return kept.emplace_back(std::make_shared<T>(value)).get();
    }
};

}  // namespace detail

// A task or a kernel with its arguments, for Graph::add.
class [[nodiscard]] Call {
public:
    // For a kernel: a region that it touches, and that none of its parameters points to.
    Call touches(AnyAccess access) const {
        Call call = *this;
        access.arg = perennial_touches(access.arg);
        call.arguments_.add(access);
        return call;
    }

private:
    friend class Graph;
    template <class>
    friend class Kernel;
    template <class... Arguments>
    friend Call task(std::string, const Arguments&...);

    Call() = default;

    std::string task_;
    std::shared_ptr<perennial_kernel> kernel_;
    perennial_launch launch_{};
    detail::Arguments arguments_;
};

// A call of a task by name. Each argument is an access such as x.read(), a Param or a value.
template <class... Arguments>
Call task(std::string name, const Arguments&... arguments) {
    Call call;
    call.task_ = std::move(name);
    (call.arguments_.add(arguments), ...);
    return call;
}

// A pointer that a kernel is to take as it is. It orders nothing, so add edges by hand.
template <class T>
struct Unordered {
    explicit Unordered(T* raw) : pointer(raw) {}
    T* pointer;
};

// The argument for a kernel's parameter of type P: a value, or a Param.
template <class P>
struct Passed : detail::Arguments {
    Passed(const P& value) { add_bytes(value); }
    Passed(const Param<P>& param) { add(param); }
};

// The argument for a pointer: an access to elements of its type, which only reads if they are const.
// A region alone is read if they are, and else updated.
template <class T>
struct Passed<T*> : detail::Arguments {
    template <class U, bool Writes = false>
    using If = std::enable_if_t<std::is_convertible_v<U*, T*> && !(Writes && std::is_const_v<T>), int>;

    template <class U, bool Writes, If<U, Writes> = 0>
    Passed(const Access<U, Writes>& access) {
        add(access);
    }

    template <class U, If<U> = 0>
    Passed(const Region<U>& region) {
        add(std::is_const_v<T> ? AnyAccess(region.read()) : AnyAccess(region.update()));
    }

    template <class U, If<U> = 0>
    Passed(Unordered<U> raw) {
        add_bytes<T*>(raw.pointer);
    }

    Passed(std::nullptr_t) { add_bytes<T*>(nullptr); }
};

// A structure for a kernel, some of whose members are regions or Params.
template <class S>
class Structure : public Passed<S> {
public:
    explicit Structure(const S& value = {}) : Passed<S>(value), value_(value) {}

    template <class Member>
    Structure with(Member S::*member, detail::Same<Passed<std::remove_cv_t<Member>>> field) const {
        const auto offset = reinterpret_cast<const char*>(&(value_.*member)) - reinterpret_cast<const char*>(&value_);
        // A structure inside this one brings fields of its own, whose offsets would count from its start.
        if (field.all.size() != 1) throw Error(PERENNIAL_ERROR_ARGUMENT, "a Structure cannot be a field");
        field.all[0] = perennial_field(static_cast<size_t>(offset), field.all[0]);
        Structure structure = *this;
        structure.append(field);
        return structure;
    }

private:
    S value_;
};

// A grid or a block. A dim3 converts.
struct Dim {
    Dim(uint32_t width, uint32_t height = 1, uint32_t depth = 1) : x(width), y(height), z(depth) {}
    template <class D, class = decltype(std::declval<D>().z)>
    Dim(const D& dim) : Dim(dim.x, dim.y, dim.z) {}
    uint32_t x, y, z;
};

template <class Signature>
class Kernel;

// `kernel(grid, block)(arguments...)` stands for `kernel<<<grid, block>>>(arguments...)`.
template <class... Parameters>
class Kernel<void(Parameters...)> : public detail::Object<perennial_kernel> {
public:
    auto operator()(Dim grid, Dim block, uint32_t shared_bytes = 0) const {
        // The C function would take such a zero for 1, where CUDA refuses the launch.
        if (!grid.y || !grid.z || !block.y || !block.z) {
            throw Error(PERENNIAL_ERROR_ARGUMENT, "a grid or a block has a dimension of zero");
        }
        Call launch;
        launch.kernel_ = owner();
        launch.launch_ = {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes};
        return [launch](const Passed<Parameters>&... arguments) {
            Call call = launch;
            (call.arguments_.append(arguments), ...);
            return call;
        };
    }

private:
    friend class Kernels;

    Kernel(perennial_kernels* kernels, const std::string& name)
        : Object(perennial_kernels_get, kernels, name.c_str()) {
        const std::vector<size_t> declared{sizeof(Parameters)...};
        std::vector<size_t> sizes(detail::result<size_t>(perennial_kernel_parameters, get(), nullptr, size_t{0}));
        detail::result<size_t>(perennial_kernel_parameters, get(), sizes.data(), sizes.size());
        if (sizes != declared) {
            throw Error(PERENNIAL_ERROR_ARGUMENT, "the kernel `" + name + "` has parameters of (" + list(sizes) +
                                                      ") bytes, and is declared with (" + list(declared) + ")");
        }
    }

    static std::string list(const std::vector<size_t>& sizes) {
        std::string text;
        for (const size_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
        return text;
    }
};

class Code : public detail::Object<perennial_code> {
public:
    static Code from_ptx(const std::string& ptx) { return Code(perennial_code_from_ptx, ptx.c_str()); }
    static Code from_file(const std::string& path) { return Code(perennial_code_from_file, path.c_str()); }

    static Code from_cuda(const std::string& source, const std::vector<std::string>& templates = {},
                          const std::vector<std::string>& options = {}) {
        return Code(perennial_code_from_cuda, source.c_str(), detail::pointers(templates).data(),
                    templates.size(), detail::pointers(options).data(), options.size());
    }

    Code only(const std::vector<std::string>& names) const {
        return Code(perennial_code_only, get(), detail::pointers(names).data(), names.size());
    }

private:
    using Object::Object;
};

class Kernels : public detail::Object<perennial_kernels> {
public:
    Kernels(const Runtime& runtime, const Code& code) : Kernels(load(runtime, {code})[0]) {}

    // Several at the cost of one compilation.
    static std::vector<Kernels> load(const Runtime& runtime, const std::vector<Code>& code) {
        std::vector<perennial_kernels*> loaded(code.size());
        check(perennial_kernels_load(runtime.get(), detail::pointers(code).data(), code.size(), loaded.data()));
        std::vector<Kernels> all;
        for (perennial_kernels* one : loaded) all.push_back(Kernels(one));
        return all;
    }

    // As in `kernels.kernel<decltype(scale)>("scale")`. The signature's sizes are checked against the PTX.
    template <class Signature>
    Kernel<Signature> kernel(const std::string& name) const {
        return {get(), name};
    }

    // The bytes of a `__device__` or `__constant__` variable.
    Buffer<uint8_t> variable(const std::string& name) const {
        Buffer<uint8_t> buffer(0, perennial_kernels_variable, get(), name.c_str());
        buffer.size_ = detail::result<size_t>(perennial_region_length, buffer.get());
        return buffer;
    }

private:
    using Object::Object;
};

// ---- Graphs

struct NodeOptions {
    std::string name{};
    std::string partition{};
    Duration cost{};
    size_t tiles = 0;
    Number tiles_from{};
};

// How a loop runs, as in `Loop(100).until_set(done).swap(a, b)`.
class Loop {
public:
    Loop(uint64_t count) {
        if (count > UINT32_MAX) throw Error(PERENNIAL_ERROR_LIMIT, "a loop's count is negative, or over 32 bits");
        how_.count = static_cast<uint32_t>(count);
    }
    template <class T>
    Loop(const Param<T>& count) {
        how_.count_from = detail::keep_object(kept_, count);
    }

    using AnyRegion = detail::Object<perennial_region>;
    Loop& while_set(const AnyRegion& cell) { return set(how_.while_set, cell); }
    Loop& until_set(const AnyRegion& cell) { return set(how_.until_set, cell); }
    Loop& count_into(const AnyRegion& cell) { return set(how_.count_into, cell); }

    template <class T>
    Loop& swap(const Region<T>& a, const Region<T>& b) {
        swaps_.push_back({detail::keep_object(kept_, a), detail::keep_object(kept_, b)});
        return *this;
    }

private:
    friend class Graph;

    Loop& set(perennial_region*& field, const AnyRegion& cell) {
        field = detail::keep_object(kept_, cell);
        return *this;
    }

    perennial_loop how_{};
    std::vector<perennial_swap> swaps_;
    detail::Kept kept_;
};

class Graph : public detail::Object<perennial_graph> {
public:
    explicit Graph(const Runtime& runtime) : Object(perennial_graph_new, runtime.get()) {}

    static Graph from_cuda(const Runtime& runtime, CUgraph_st* captured, const std::vector<Code>& code,
                           const std::vector<AnyAccess>& uses = {}) {
        detail::Arguments regions;
        for (const AnyAccess& use : uses) regions.add(use);
        return Graph(perennial_graph_from_cuda, runtime.get(), captured, detail::pointers(code).data(),
                     code.size(), regions.all.data(), uses.size());
    }

    perennial_node add(const Call& call, const NodeOptions& options = {}) {
        const std::vector<perennial_arg>& all = call.arguments_.all;
        if (!call.kernel_) return node(perennial_graph_add_task, options, call.task_.c_str(), all.data(), all.size());
        return node(perennial_graph_add_kernel, options, call.kernel_.get(), &call.launch_, all.data(), all.size());
    }

    perennial_node repeat(const Loop& loop, const Graph& body, const NodeOptions& options = {}) {
        perennial_loop how = loop.how_;
        how.swaps = loop.swaps_.data();
        how.swap_count = loop.swaps_.size();
        return node(perennial_graph_add_loop, options, body.get(), &how);
    }

    template <class T>
    perennial_node if_else(const Region<T>& condition, const Graph& then, const std::optional<Graph>& otherwise = {},
                           const NodeOptions& options = {}) {
        return node(perennial_graph_add_if, options, condition.get(), then.get(), otherwise ? otherwise->get() : nullptr);
    }

    template <class T>
    perennial_node switch_on(const Region<T>& selector, const std::vector<Graph>& arms, const NodeOptions& options = {}) {
        return node(perennial_graph_add_switch, options, selector.get(), detail::pointers(arms).data(),
                    static_cast<uint32_t>(arms.size()));
    }

    template <class T>
    perennial_node receive(const Mailbox<T>& mailbox, const Region<T>& into, const NodeOptions& options = {}) {
        return node(perennial_graph_add_receive, options, mailbox.get(), into.get(), false);
    }

    template <class T>
    perennial_node receive_new(const Mailbox<T>& mailbox, const Region<T>& into, const NodeOptions& options = {}) {
        return node(perennial_graph_add_receive, options, mailbox.get(), into.get(), true);
    }

    template <class T>
    perennial_node send(const Region<T>& from, const Outbox<T>& outbox, const NodeOptions& options = {}) {
        return node(perennial_graph_add_send, options, from.get(), outbox.get());
    }

    void edge(perennial_node from, perennial_node to) { check(perennial_graph_edge(get(), from, to)); }
    void include(const Graph& part) { check(perennial_graph_include(get(), part.get())); }
    std::string dot() const { return detail::result<const char*>(perennial_graph_dot, get()); }

private:
    using Object::Object;

    template <class Function, class... Arguments>
    perennial_node node(Function add_node, const NodeOptions& options, Arguments... arguments) {
        const auto text = [](const std::string& string) { return string.empty() ? nullptr : string.c_str(); };
        const perennial_node_options plain{text(options.name), text(options.partition),
                                           detail::nanoseconds(options.cost), options.tiles, options.tiles_from.get()};
        return detail::result<perennial_node>(add_node, get(), arguments..., &plain);
    }
};

// ---- Plans and submissions

class Handle : public detail::Object<perennial_handle> {
public:
    void wait(Duration timeout = Duration::max()) const { check(perennial_wait(get(), detail::nanoseconds(timeout))); }
    // Whether it has ended. It throws if it has ended badly.
    bool poll() const { return detail::result<bool>(perennial_poll, get()); }
    void cancel() const { check(perennial_cancel(get())); }
    // Makes the stream's later work wait for it.
    void before(CUstream_st* stream) const { check(perennial_stream_wait(stream, get())); }

private:
    friend class Plan;
    friend class Submission;
    using Object::Object;
};

class Trace : public detail::Object<perennial_trace> {
public:
    perennial_node_time node(const std::string& name) const {
        return detail::result<perennial_node_time>(perennial_trace_node, get(), name.c_str());
    }
    std::string summary() const { return detail::result<const char*>(perennial_trace_summary, get()); }
    void save(const std::string& path) const { check(perennial_trace_save(get(), path.c_str())); }

private:
    friend class Submission;
    using Object::Object;
};

// A plan with parameters and bindings. It can be kept, given new values, and submitted many times.
class Submission {
public:
    template <class T>
    Submission& set(const Param<T>& param, const detail::Same<T>& value) {
        const auto copy = std::make_shared<T>(value);
        return give(perennial_set(param.get(), copy.get(), sizeof value), param.owner(), copy);
    }

    template <class T>
    Submission& bind(const Binding<T>& binding, const Buffer<T>& buffer) {
        return give(perennial_bind(binding.get(), buffer.get()), binding.owner(), buffer.owner());
    }

    Submission& urgent() { return flag(PERENNIAL_URGENT); }
    Submission& no_wait() { return flag(PERENNIAL_NO_WAIT); }
    // Makes it wait for the work that is in the stream when it is submitted.
    Submission& after(CUstream_st* stream) {
        stream_ = stream;
        return flag(PERENNIAL_AFTER_STREAM);
    }

    Handle submit() const {
        const perennial_submission plain = how();
        return Handle(perennial_submit, plan_.get(), &plain);
    }

    void run() const {
        const perennial_submission plain = how();
        check(perennial_run(plan_.get(), &plain));
    }

    Trace trace(uint32_t warm_up = 0) const {
        const perennial_submission plain = how();
        return Trace(perennial_trace_new, plan_.get(), &plain, warm_up);
    }

private:
    friend class Plan;

    explicit Submission(std::shared_ptr<perennial_plan> plan) : plan_(std::move(plan)) {}
    perennial_submission how() const { return {inputs_.data(), inputs_.size(), flags_, stream_}; }
    Submission& flag(uint32_t bit) {
        flags_ |= bit;
        return *this;
    }

    // Adds `input`, or puts it in the place of an earlier one for the same parameter or binding.
    Submission& give(perennial_input input, detail::Owner target, detail::Owner value) {
        size_t at = 0;
        while (at < inputs_.size() && inputs_[at].target != input.target) at++;
        kept_.resize(std::max(inputs_.size(), at + 1));
        inputs_.resize(kept_.size());
        kept_[at] = {std::move(target), std::move(value)};
        inputs_[at] = input;
        return *this;
    }

    std::shared_ptr<perennial_plan> plan_;
    std::vector<perennial_input> inputs_;
    uint32_t flags_ = 0;
    CUstream_st* stream_ = nullptr;
    // What each of the inputs points to.
    std::vector<std::pair<detail::Owner, detail::Owner>> kept_;
};

class Plan : public detail::Object<perennial_plan> {
public:
    Plan(const Runtime& runtime, const Graph& graph) : Object(perennial_plan_new, runtime.get(), graph.get()) {}
    Handle submit() const { return Handle(perennial_submit, get(), nullptr); }
    // Submits it and waits.
    void run() const { check(perennial_run(get(), nullptr)); }
    Trace trace(uint32_t warm_up = 0) const { return with().trace(warm_up); }
    [[nodiscard]] Submission with() const { return Submission(owner()); }
};

}  // namespace perennial
