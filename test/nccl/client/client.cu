// One of two processes that use NCCL's C interface as applications do. The argument
// picks the checks: "calls", "waiting", or "short" for compute-sanitizer.
#include <dlfcn.h>

#include <thread>
#include <vector>

#include "pattern.cuh"

namespace {

constexpr size_t small = 1001, large = (2 << 20) + 3; // elements
constexpr int manyStreams = 64;

Comm world;
cudaStream_t stream;
float *in, *out; // 2 * large elements each

Comm newComm() {
	static int made;
	if (rank == made++ % 2) MUST(ncclGetUniqueId(&shared->id)); // any rank may make the id
	barrier();
	UniqueId id = shared->id;
	barrier();
	Comm comm;
	MUST(ncclCommInitRank(&comm, 2, id, rank));
	return comm;
}

std::vector<cudaStream_t> newStreams(int n) {
	std::vector<cudaStream_t> streams(n);
	for (auto& s : streams) MUST(cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking));
	return streams;
}

void destroy(const std::vector<cudaStream_t>& streams) {
	for (auto s : streams) MUST(cudaStreamDestroy(s));
}

void expectHealthy(Comm comm) {
	int error;
	MUST(ncclCommGetAsyncError(comm, &error));
	if (error != 0) die("asynchronous error " + std::to_string(error) + ": " + ncclGetLastError(comm) + "; " + problems);
}

void check(const std::string& name, const Action& body) {
	if (!wanted(name)) return;
	say("start", name);
	barrier();
	problems.clear();
	body();
	settle();
	if (world) expectHealthy(world);
	say(problems.empty() ? "ok" : "fail", problems);
}

// allReduce queues a checked call, with kernels before and behind it. Calls with different slots share no memory.
void allReduce(Comm comm, cudaStream_t s, size_t n = small, size_t slot = 0, Data data = {}) {
	fill(in + slot * n, n, data.of(rank), s);
	MUST(ncclAllReduce(in + slot * n, out + slot * n, n, float32, opSum, comm, s));
	verify(out + slot * n, n, data.sum(), s);
}

// The scaled source has nowhere to go but scratch memory.
void scaledReduceScatter(Comm comm, size_t n) {
	float half = 0.5;
	Op op;
	Data data;
	fill(in, 2 * n, data.of(rank), stream);
	MUST(ncclRedOpCreatePreMulSum(&op, &half, float32, onHost, comm));
	MUST(ncclReduceScatter(in, out, n, float32, op, comm, stream));
	MUST(ncclRedOpDestroy(op, comm));
	verify(out, n, data.mean().from(rank * n), stream);
}

enum Queueing { mustReturn, mayBlock };

// withLatePeer has rank 0 queue its calls and begin to act well before rank 1 does the same.
// Rank 1 cannot wait for the action to end: CUDA makes many of them wait for the queued kernel.
void withLatePeer(const std::string& step, Queueing queueing, const Action& queue, const Action& act = [] {}) {
	static int turn;
	++turn;
	say("step", step);
	barrier();
	if (rank == 1) {
		double until = now() + (queueing == mayBlock ? 0.2 : 3);
		while (shared->queued != turn && now() < until) usleep(100);
		usleep(50'000);
		shared->arrived = turn;
	}
	queue();
	if (rank == 0) {
		bool blocked = shared->arrived == turn;
		shared->queued = turn;
		if (blocked) say("step", step + ": the host waited for the peer");
		expect(!blocked || queueing == mayBlock, step + ": queueing blocked the host until the peer came");
	}
	act();
	settle();
}

// whileWaiting acts in each state in which the library might itself need the driver. prepare runs
// while nothing is queued, and returns the action.
void whileWaiting(const std::string& name, const std::function<Action()>& prepare) {
	check(name, [&] {
		Comm comm = newComm();
		// NCCL too connects in a communicator's first call.
		withLatePeer("first call", mayBlock, [&] { allReduce(comm, stream); }, prepare());
		withLatePeer("later call", mustReturn, [&] { allReduce(comm, stream); }, prepare());
		withLatePeer("larger calls behind it", mustReturn, [&] {
			allReduce(comm, stream);
			scaledReduceScatter(comm, large);
			allReduce(comm, stream, large);
		}, prepare());
		expectHealthy(comm);
		MUST(ncclCommDestroy(comm));
	});
}

void whileWaiting(const std::string& name, void (*act)()) {
	whileWaiting(name, [act] { return Action(act); });
}

template <int n> __global__ void unusedKernel(float* to) { *to = n; }

void launchUnusedKernel() {
	static int used;
	void (*kernels[])(float*) = {unusedKernel<0>, unusedKernel<1>, unusedKernel<2>};
	auto kernel = kernels[used++];
	lastCall = "a kernel's first launch";
	kernel<<<1, 1, 0, stream>>>(out);
	must(cudaGetLastError());
}

void loadModule() {
	const char* ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }\n";
	void* driver = dlopen("libcuda.so.1", RTLD_NOW);
	auto load = reinterpret_cast<int (*)(void**, const char*)>(dlsym(driver, "cuModuleLoadData"));
	auto find = reinterpret_cast<int (*)(void**, void*, const char*)>(dlsym(driver, "cuModuleGetFunction"));
	auto unload = reinterpret_cast<int (*)(void*)>(dlsym(driver, "cuModuleUnload"));
	void *module, *function;
	MUST(load(&module, ptx));
	MUST(find(&function, module, "nothing"));
	MUST(unload(module));
}

void growStack() {
	size_t bytes;
	MUST(cudaDeviceGetLimit(&bytes, cudaLimitStackSize));
	MUST(cudaDeviceSetLimit(cudaLimitStackSize, bytes + 256));
	fill(out, 1, {}, stream);
}

// The driver gets room for several at a time, so only some of them wait for the running kernels.
void instantiateGraphs() {
	cudaGraph_t graph;
	cudaGraphExec_t replay;
	auto streams = newStreams(1);
	MUST(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
	fill(out, 1, {}, streams[0]);
	MUST(cudaStreamEndCapture(streams[0], &graph));
	for (int i = 0; i < 40; i++) MUST(cudaGraphInstantiate(&replay, graph, 0));
	destroy(streams);
}

void waitingChecks() {
	static std::vector<char> pageable(1 << 20);
	// The first four free nothing, since that would wait for the kernel and hide what they do alone.
	whileWaiting("cudaMalloc", [] {
		void* p;
		MUST(cudaMalloc(&p, 4 << 20));
	});
	whileWaiting("cudaHostAlloc", [] {
		void* p;
		MUST(cudaHostAlloc(&p, 4 << 20, cudaHostAllocDefault));
	});
	whileWaiting("cudaHostRegister", [] { MUST(cudaHostRegister(aligned_alloc(4096, 1 << 20), 1 << 20, cudaHostRegisterDefault)); });
	whileWaiting("create_64_streams", [] { newStreams(manyStreams); });
	whileWaiting("cudaFree", []() -> Action {
		void* p;
		MUST(cudaMalloc(&p, 4 << 20));
		return [p] { MUST(cudaFree(p)); };
	});
	whileWaiting("cudaFreeHost", []() -> Action {
		void* p;
		MUST(cudaHostAlloc(&p, 4 << 20, cudaHostAllocDefault));
		return [p] { MUST(cudaFreeHost(p)); };
	});
	whileWaiting("module_load", loadModule);
	whileWaiting("lazy_launch", launchUnusedKernel);
	whileWaiting("stack_growth", growStack);
	whileWaiting("graph_instantiation", instantiateGraphs);
	whileWaiting("cudaDeviceSynchronize", [] { MUST(cudaDeviceSynchronize()); });
	whileWaiting("pageable_copies", []() -> Action {
		void* p;
		MUST(cudaMalloc(&p, pageable.size()));
		return [p] {
			MUST(cudaMemcpy(p, pageable.data(), pageable.size(), cudaMemcpyHostToDevice));
			MUST(cudaMemcpyAsync(pageable.data(), p, pageable.size(), cudaMemcpyDeviceToHost, stream));
		};
	});
	whileWaiting("legacy_stream_work", [] {
		fill(out + 2 * large - 1, 1, {}, cudaStreamLegacy);
		MUST(cudaStreamSynchronize(cudaStreamLegacy));
	});
	check("library_allocates_and_frees", [] {
		allReduce(world, stream);
		settle();
		Comm other;
		withLatePeer("a communicator is made", mustReturn, [] { allReduce(world, stream); }, [&] { other = newComm(); });
		allReduce(other, stream, large);
		settle();
		withLatePeer("it is destroyed", mustReturn, [] { allReduce(world, stream); }, [&] { MUST(ncclCommDestroy(other)); });
	});
}

void collectives(size_t n) {
	allReduce(world, stream, n);
	Data data;
	fill(in, 2 * n, data.of(rank), stream);
	MUST(ncclReduceScatter(in, out, n, float32, opMax, world, stream));
	verify(out, n, data.of(1).from(rank * n), stream);
	MUST(ncclAllGather(in, out, n, float32, world, stream));
	for (int r : {0, 1}) verify(out + r * n, n, data.of(r), stream);
	MUST(ncclBroadcast(in, out, n, float32, 1, world, stream));
	verify(out, n, data.of(1), stream);
	MUST(ncclReduce(in, out, n, float32, opSum, 1, world, stream));
	if (rank == 1) verify(out, n, data.sum(), stream);
	MUST(ncclAlltoAll(in, out, n, float32, world, stream));
	for (int r : {0, 1}) verify(out + r * n, n, data.of(r).from(rank * n), stream);
	MUST(ncclAllReduce(in, in, n, float32, opAvg, world, stream));
	verify(in, n, data.mean(), stream);
}

// Both ranks send first, which ends only if the group's calls advance together.
void sendRecv(size_t n) {
	Data data;
	fill(in, 2 * n, data.of(rank), stream);
	MUST(ncclGroupStart());
	for (int r : {0, 1}) MUST(ncclSend(in + r * n, n, float32, r, world, stream));
	for (int r : {0, 1}) MUST(ncclRecv(out + r * n, n, float32, r, world, stream));
	MUST(ncclGroupEnd());
	for (int r : {0, 1}) verify(out + r * n, n, data.of(r).from(rank * n), stream);
}

// Rank r's factor is r + 2. One on the GPU counts as it is when the call runs, not when it is queued.
void preMulSum(Residence residence) {
	float onTheHost = rank + 2, *onTheGPU = in + large;
	Op op;
	MUST(ncclRedOpCreatePreMulSum(&op, residence == onHost ? &onTheHost : onTheGPU, float32, residence, world));
	Data data;
	fill(onTheGPU, 1, {0, onTheHost}, stream);
	onTheHost = 0;
	fill(in, small, data.of(rank), stream);
	MUST(ncclAllReduce(in, out, small, float32, op, world, stream));
	MUST(ncclRedOpDestroy(op, world));
	verify(out, small, {5, 3 * 256, data.shift}, stream);
	verify(in, small, data.of(rank), stream);
	fill(onTheGPU, 1, {}, stream);
}

void graphReplays(int count) {
	int* done;
	MUST(cudaHostAlloc(&done, sizeof *done, cudaHostAllocDefault));
	*done = 0;
	MUST(cudaMemsetAsync(replays, 0, sizeof *replays, stream));
	cudaGraph_t graph;
	cudaGraphExec_t replay;
	MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
	allReduce(world, stream);
	countKernel<<<1, 1, 0, stream>>>(replays, done);
	MUST(cudaStreamEndCapture(stream, &graph));
	MUST(cudaGraphInstantiate(&replay, graph, 0));
	MUST(cudaGraphDestroy(graph)); // the call must live as long as the instance does

	auto queue = [&] {
		for (int i = 0; i < count; i++) {
			MUST(cudaGraphLaunch(replay, stream));
			if (i % 20 == 1) allReduce(world, stream, 77, 100);
		}
	};
	// On a busy GPU this takes a while, which the runner must not take for a hang.
	auto reportProgress = [&] {
		lastCall = "waiting for the replays";
		for (int said = 0; cudaStreamQuery(stream) == cudaErrorNotReady; usleep(1000)) {
			int seen = *static_cast<volatile int*>(done);
			if (seen >= said + 20) say("step", std::to_string(said = seen) + " replays");
		}
	};
	withLatePeer("queueing", mayBlock, queue, reportProgress); // CUDA's launch queue may fill
	expect(*done == count, std::to_string(*done) + " replays ran");
	MUST(cudaGraphExecDestroy(replay));
}

// onStreams has a waiting call, and work behind it, on each of n streams.
void onStreams(int n, int communicators) {
	auto streams = newStreams(n);
	for (auto s : streams) fill(out, 1, {}, s); // CUDA may wait for other kernels in a stream's first use
	settle();
	std::vector<Comm> comms(communicators);
	for (auto& comm : comms) {
		say("step", "split");
		MUST(ncclCommSplit(world, 0, rank, &comm, nullptr));
		allReduce(comm, stream);
		settle();
	}
	withLatePeer("queueing", mustReturn, [&] {
		for (int i = 0; i < n; i++) allReduce(comms[i % communicators], streams[i], small, i);
	}, [&] {
		for (auto s : streams) {
			MUST(cudaStreamSynchronize(s));
			say("step", "a stream is done");
		}
	});
	for (auto comm : comms) MUST(ncclCommDestroy(comm));
	destroy(streams);
}

// besideCapture makes a communicator's first calls while the strictest kind of capture is under way on another stream.
void besideCapture() {
	Comm comm = newComm();
	auto streams = newStreams(1);
	cudaGraph_t graph;
	MUST(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
	for (int i = 0; i < 3; i++) allReduce(comm, stream);
	MUST(cudaStreamEndCapture(streams[0], &graph));
	size_t nodes;
	MUST(cudaGraphGetNodes(graph, nullptr, &nodes));
	expect(nodes == 0, "a call went into another stream's graph");
	MUST(cudaGraphDestroy(graph));
	settle();
	MUST(ncclCommDestroy(comm));
	destroy(streams);
}

// acrossDefaultStreams has each call gather what the one before has written. Only the communicator
// ties their streams together, and one belongs to a thread that has ended.
void acrossDefaultStreams() {
	Data data;
	fill(in, small, data.of(rank), stream);
	settle();
	int device;
	MUST(cudaGetDevice(&device));
	auto gather = [](size_t slot, cudaStream_t s) {
		MUST(ncclAllGather(out + 2 * slot * small, out + 2 * (slot + 1) * small, small, float32, world, s));
	};
	withLatePeer("queueing", mayBlock, [&] {
		MUST(ncclAllReduce(in, out, small, float32, opSum, world, cudaStreamLegacy));
		gather(0, stream);
		std::thread([&] {
			MUST(cudaSetDevice(device));
			gather(1, cudaStreamPerThread);
		}).join();
		gather(2, stream);
		verify(out + 7 * small, small, data.sum(), stream);
	});
}

void oppositeOrders() {
	Comm comms[] = {world, newComm()};
	auto streams = newStreams(2);
	Data data[2];
	for (int i : {0, 1}) {
		allReduce(comms[i], streams[i], small, i);
		settle();
		fill(in + i * small, small, data[i].of(rank), streams[i]);
	}
	settle();
	say("step", "opposite orders");
	// No work may come between the two calls: if the streams share a connection, the second would wait behind it.
	for (int i : {rank, peer}) MUST(ncclAllReduce(in + i * small, out + i * small, small, float32, opSum, comms[i], streams[i]));
	for (int i : {0, 1}) verify(out + i * small, small, data[i].sum(), streams[i]);
	settle();
	MUST(ncclCommDestroy(comms[1]));
	destroy(streams);
}

void abortReleasesStream() {
	Comm comm = newComm();
	allReduce(comm, stream);
	settle();
	barrier();
	if (rank == 0) {
		for (int i = 0; i < 2; i++) MUST(ncclAllReduce(in, out, small, float32, opSum, comm, stream));
		usleep(50'000);
		expect(cudaStreamQuery(stream) == cudaErrorNotReady, "a call ended without its peer");
		MUST(ncclCommAbort(comm));
		MUST(cudaStreamSynchronize(stream));
	}
	barrier();
	if (rank == 1) MUST(ncclCommAbort(comm));
	allReduce(world, stream);
}

void mismatchReleasesStream() {
	Comm comm = newComm();
	ncclAllReduce(in, out, small + rank, float32, opSum, comm, stream); // may already know of the mismatch
	MUST(cudaStreamSynchronize(stream));
	int error;
	MUST(ncclCommGetAsyncError(comm, &error));
	std::string text = ncclGetLastError(comm);
	expect(error != 0, "the stream went on before the error was set");
	for (size_t n : {small, small + 1}) expect(text.find(std::to_string(n)) != std::string::npos, "a call is missing from: " + text);
	barrier();
	MUST(ncclCommAbort(comm));
}

void callChecks(bool brief) {
	check("small_collectives", [] { collectives(small); });
	check("large_collectives", [=] { collectives(brief ? large / 8 : large); });
	check("grouped_send_recv", [=] {
		sendRecv(small);
		sendRecv(brief ? large / 8 : large);
	});
	check("premulsum_host", [] { preMulSum(onHost); });
	check("premulsum_device", [] { preMulSum(onDevice); });
	check("graph_replays", [=] { graphReplays(brief ? 3 : 200); });
	if (brief) return;
	check("default_streams", [] {
		allReduce(world, stream);
		settle();
		withLatePeer("legacy", mustReturn, [] { allReduce(world, cudaStreamLegacy); });
		withLatePeer("per thread", mustReturn, [] { allReduce(world, cudaStreamPerThread); });
	});
	check("across_default_streams", acrossDefaultStreams);
	check("beside_a_capture", besideCapture);
	check("pinned_buffer", [] {
		float* pinned;
		MUST(cudaHostAlloc(&pinned, small * sizeof *pinned, cudaHostAllocDefault));
		Data data;
		fill(pinned, small, data.of(rank), stream);
		MUST(ncclAllReduce(pinned, pinned, small, float32, opSum, world, stream));
		verify(pinned, small, data.sum(), stream);
	});
	check("abort_releases_stream", abortReleasesStream);
	check("mismatch_releases_stream", mismatchReleasesStream);
	check("8_streams_8_communicators", [] { onStreams(8, 8); });
	check("64_streams", [] { onStreams(manyStreams, 1); });
	check("opposite_orders", oppositeOrders);
}

void setUp() {
	say("step", "CUDA");
	int gpus;
	MUST(cudaGetDeviceCount(&gpus));
	MUST(cudaSetDevice(rank % gpus));
	stream = newStreams(1)[0];
	for (float** buffer : {&in, &out}) MUST(cudaMalloc(buffer, 2 * large * sizeof(float)));
	MUST(cudaMalloc(&replays, sizeof *replays));
	MUST(cudaMemsetAsync(replays, 0, sizeof *replays, stream));
	Wrong* pinned;
	MUST(cudaHostAlloc(&pinned, sizeof *pinned, cudaHostAllocDefault));
	*pinned = {};
	wrong = pinned;
	// Loading a kernel waits for those that run, so these two load now.
	fill(in, small, {}, stream);
	verify(in, small, {}, stream);
	settle();
	say("step", "ncclCommInitRank");
	world = newComm();

	Dl_info info = {};
	dladdr(dlsym(RTLD_DEFAULT, "ncclAllReduce"), &info);
	std::string library = info.dli_fname ? info.dli_fname : "nowhere";
	if (library != variable("PAIR_LIBRARY")) die("ncclAllReduce comes from " + library);
}

} // namespace

int main(int argc, char** argv) {
	meet();
	std::string set = argc == 2 ? argv[1] : "";
	if (set != "calls" && set != "waiting" && set != "short") die("usage: client calls|waiting|short");
	setUp();
	if (set == "waiting") {
		waitingChecks();
	} else {
		callChecks(set == "short");
	}
	check("destroy", [] {
		MUST(ncclCommDestroy(world));
		world = nullptr;
	});
	say("done", "");
}
