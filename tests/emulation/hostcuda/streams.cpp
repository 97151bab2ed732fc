// Streams, events and errors.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "host.h"

constexpr size_t MAX_QUEUED = 1024;
constexpr unsigned NON_BLOCKING = 1;

struct Mark {
    Stream* stream;
    size_t count;  // of its tasks that must be done
};
struct Task {
    std::function<void()> work;
    std::vector<Mark> after;
};
struct Stream {
    int card;
    unsigned flags = 0;
    size_t done = 0;
    std::deque<Task> tasks;
    Mark end() { return {this, done + tasks.size()}; }
};
struct Event {
    Mark mark;
    std::chrono::steady_clock::time_point time;
    int queries;
};

std::recursive_mutex lock;
int fault;
u32 running_task;
static std::string fault_text;
static Stream* const defaults = new Stream[CARDS]{{0}, {1}, {2}, {3}};
static auto& streams = *new std::set<Stream*>{defaults, defaults + 1, defaults + 2, defaults + 3};
static const bool EAGER = getenv("CUDA_LAUNCH_BLOCKING") && atoi(getenv("CUDA_LAUNCH_BLOCKING"));

static Stream* named(Stream* stream) { return (size_t)stream > 2 ? stream : defaults + current_card; }

static int reach(Mark mark) {
    while (mark.stream && mark.stream->done < mark.count) {
        const Task task = std::move(mark.stream->tasks.front());
        mark.stream->tasks.pop_front();
        for (Mark earlier : task.after) reach(earlier);
        if (!fault) ++running_task, task.work();
        ++mark.stream->done;
    }
    return fault;
}

static int enqueue(Stream* stream, Task task) {
    LOCKED;
    stream = named(stream);
    const Stream* const legacy = defaults + stream->card;
    for (Stream* other : streams)  // a card's default stream takes turns with its blocking ones
        if (other->card == stream->card && (stream == legacy) != (other == legacy) &&
            !((stream->flags | other->flags) & NON_BLOCKING))
            task.after.push_back(other->end());
    stream->tasks.push_back(std::move(task));
    return EAGER || stream->tasks.size() > MAX_QUEUED ? reach(stream->end()) : fault;
}

int enqueue(Stream* stream, std::function<void()> work) { return enqueue(stream, Task{std::move(work), {}}); }

int finish(Stream* stream) {
    LOCKED;
    count_wait(), enqueue(stream, [] {});
    return reach(named(stream)->end());
}

int finish_all() {
    LOCKED;
    for (Stream* stream : streams) reach(stream->end());
    return fault;
}

void report_fault(const std::string& why) { fault = ILLEGAL_ADDRESS, fault_text = why; }

API(forget_fault)() {
    LOCKED;
    return finish_all(), fault = 0;
}

API(cudaStreamCreateWithFlags)(Stream** stream, unsigned flags) {
    LOCKED;
    return streams.insert(*stream = new Stream{current_card, flags}), 0;
}
API(cudaStreamCreateWithPriority)(Stream** stream, unsigned flags, int) {
    return hostcuda_cudaStreamCreateWithFlags(stream, flags);
}
API(cudaStreamCreate)(Stream** stream) { return hostcuda_cudaStreamCreateWithFlags(stream, 0); }
API(cudaStreamDestroy)(Stream* stream) {  // never freed, since marks may still name it
    LOCKED;
    return finish(stream), streams.erase(stream), 0;
}
API(cudaStreamGetFlags)(Stream* stream, unsigned* flags) { return *flags = named(stream)->flags, 0; }
API(cudaStreamGetDevice)(Stream* stream, int* card) { return *card = named(stream)->card, 0; }
API(cudaStreamIsCapturing)(Stream*, int* status) { return *status = 0; }
API(cudaStreamSynchronize)(Stream* stream) { return finish(stream); }
API(cudaStreamQuery)(Stream* stream) { return finish(stream); }
API(cudaStreamWaitEvent)(Stream* stream, Event* event, unsigned) { return enqueue(stream, Task{[] {}, {event->mark}}); }
API(cudaDeviceSynchronize)() { return count_wait(), finish_all(); }

API(cudaEventCreate)(Event** event) { return *event = new Event{}, 0; }
API(cudaEventCreateWithFlags)(Event** event, unsigned) { return hostcuda_cudaEventCreate(event); }
API(cudaEventDestroy)(Event*) { return 0; }  // a queued task may still write to it
API(cudaEventRecord)(Event* event, Stream* stream) {
    LOCKED;
    enqueue(stream, [=] { event->time = std::chrono::steady_clock::now(); });
    return event->mark = named(stream)->end(), event->queries = 0, fault;
}
API(cudaEventSynchronize)(Event* event) {
    LOCKED;
    return count_wait(), reach(event->mark);
}
API(cudaEventQuery)(Event* event) {
    LOCKED;
    const auto [stream, count] = event->mark;
    return stream && stream->done < count && ++event->queries < 64 ? NOT_READY : reach(event->mark);
}
API(cudaEventElapsedTime)(float* milliseconds, Event* start, Event* end) {
    for (Event* event : {start, end})
        if (!event->mark.stream || event->mark.stream->done < event->mark.count) return NOT_READY;
    return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(), 0;
}

extern "C" const char* hostcuda_cudaGetErrorName(int status) {
    switch (status) {
        case INVALID_VALUE: return "cudaErrorInvalidValue";
        case OUT_OF_MEMORY: return "cudaErrorMemoryAllocation";
        case 100: return "cudaErrorNoDevice";
        case INVALID_DEVICE: return "cudaErrorInvalidDevice";
        case 500: return "cudaErrorSymbolNotFound";
        case NOT_READY: return "cudaErrorNotReady";
        case ILLEGAL_ADDRESS: return "cudaErrorIllegalAddress";
        default: return "cudaErrorUnknown";
    }
}
extern "C" const char* hostcuda_cudaGetErrorString(int status) {
    return status == ILLEGAL_ADDRESS ? fault_text.c_str() : "reported by the host emulation";
}
API(cudaGetLastError)() { return fault; }
API(cuGetErrorName)(int status, const char** text) { return *text = hostcuda_cudaGetErrorName(status), 0; }
API(cuGetErrorString)(int status, const char** text) { return *text = hostcuda_cudaGetErrorString(status), 0; }
