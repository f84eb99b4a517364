// Stream capture, and the calls that ruin one.
#include "driver.h"

static struct capture *captures;
static __thread CUstreamCaptureMode thread_mode;

struct capture *capture_find(cuuint64_t id) {
    struct capture *capture = captures;
    while (capture && capture->id != id) {
        capture = capture->next;
    }
    return capture;
}

CUresult capture_forbid(struct capture *capture) {
    REQUIRE(capture, CUDA_SUCCESS);
    capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult capture_forbid_in(CUcontext context) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        if (capture->origin->context == context) {
            result = capture_forbid(capture);
        }
    }
    return result;
}

// The rules are those that NVIDIA gives for cuThreadExchangeStreamCaptureMode.
CUresult capture_forbid_unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        bool own = pthread_equal(capture->thread, pthread_self());
        bool strict =
            capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        bool global =
            capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (own ? strict : global) {
            result = capture_forbid(capture);
        }
    }
    return result;
}

// The legacy stream waits for every blocking stream, so it cannot be used while one is capturing.
static struct capture *capture_in_the_way(CUstream stream) {
    struct capture *capture = captures && stream_is_legacy(stream) ? captures : NULL;
    while (capture && !(capture->origin->blocking && capture->origin->context == stream->context)) {
        capture = capture->next;
    }
    return capture;
}

CUresult stream_enqueue(CUstream *stream, CUgraph *graph) {
    TRY(stream_resolve(stream));
    REQUIRE(!capture_forbid(capture_in_the_way(*stream)), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    struct capture *capture = capture_find((*stream)->capture_id);
    REQUIRE(!capture || !capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = capture ? capture->graph : NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    static cuuint64_t last_id;
    ENTER();
    TRY(stream_resolve(&stream));
    REQUIRE(!stream_is_legacy(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!capture_find(stream->capture_id), CUDA_ERROR_ILLEGAL_STATE);
    struct capture *capture = malloc(sizeof *capture);
    *capture = (struct capture){
        .next = captures,
        .id = ++last_id,
        .graph = graph_create(),
        .origin = stream,
        .mode = mode,
        .thread = pthread_self(),
    };
    captures = capture;
    stream->capture_id = capture->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER();
    TRY(stream_resolve(&stream));
    struct capture *capture = capture_find(stream->capture_id);
    REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE);
    REQUIRE(capture->origin == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || pthread_equal(capture->thread, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    struct capture **link = &captures;
    while (*link != capture) {
        link = &(*link)->next;
    }
    *link = capture->next;
    *graph = capture->invalidated ? NULL : capture->graph;
    if (capture->invalidated) {
        graph_destroy(capture->graph);
    }
    free(capture);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

// Asking never harms a capture, even when the answer is an error.
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **dependencies, size_t *count) {
    ENTER();
    REQUIRE(status, CUDA_ERROR_INVALID_VALUE);
    TRY(stream_resolve(&stream));
    REQUIRE(!capture_in_the_way(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    struct capture *capture = capture_find(stream->capture_id);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    REQUIRE(capture, CUDA_SUCCESS);
    *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id) {
        *id = capture->id;
    }
    if (graph) {
        *graph = capture->graph;
    }
    if (dependencies) {
        *dependencies = NULL;
    }
    if (count) {
        *count = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo(stream, status, NULL, NULL, NULL, NULL);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
