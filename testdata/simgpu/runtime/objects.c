// Pools, streams, events and graphs as objects: each call is the driver's under another name.
#include "runtime.h"

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return FORWARD(cuDeviceGetDefaultMemPool, 11020, pool, device);
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device) {
    return FORWARD(cuDeviceGetMemPool, 11020, pool, device);
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
    return FORWARD(cuDeviceSetMemPool, 11020, device, pool);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
    return FORWARD(cuMemPoolCreate, 11020, pool, (const CUmemPoolProps *)properties);
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
    return FORWARD(cuMemPoolDestroy, 11020, pool);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
    return FORWARD(cuMemPoolTrimTo, 11020, pool, keep);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    return FORWARD(cuMemPoolGetAttribute, 11020, pool, (CUmemPool_attribute)attribute, value);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    return FORWARD(cuMemPoolSetAttribute, 11020, pool, (CUmemPool_attribute)attribute, value);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return IN_CONTEXT(cuStreamCreate, 2000, stream, flags);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return IN_CONTEXT(cuStreamCreateWithPriority, 5050, stream, flags, priority);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return FORWARD(cuStreamDestroy, 4000, stream);
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return IN_CONTEXT(cuEventCreate, 2000, event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return FORWARD(cuEventDestroy, 4000, event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return FORWARD(cuEventSynchronize, 2000, event);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    return FORWARD(cuThreadExchangeStreamCaptureMode, 10010, (CUstreamCaptureMode *)mode);
}

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned flags) {
    return IN_CONTEXT(cuGraphCreate, 10000, graph, flags);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return FORWARD(cuGraphDestroy, 10000, graph);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    return FORWARD(cuGraphGetNodes, 10000, graph, nodes, count);
}

cudaError_t cudaGraphAddMemAllocNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                                     size_t count, struct cudaMemAllocNodeParams *params) {
    return IN_CONTEXT(cuGraphAddMemAllocNode, 11040, node, graph, after, count,
                      (CUDA_MEM_ALLOC_NODE_PARAMS *)params);
}

cudaError_t cudaGraphAddMemFreeNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after,
                                    size_t count, void *address) {
    return IN_CONTEXT(cuGraphAddMemFreeNode, 11040, node, graph, after, count, (CUdeviceptr)address);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *exec, cudaGraph_t graph,
                                          unsigned long long flags) {
    return IN_CONTEXT(cuGraphInstantiateWithFlags, 11040, exec, graph, flags);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
    return FORWARD(cuGraphExecDestroy, 10000, exec);
}

cudaError_t cudaDeviceGraphMemTrim(int device) {
    return FORWARD(cuDeviceGraphMemTrim, 11040, device);
}

cudaError_t cudaDeviceGetGraphMemAttribute(int device, enum cudaGraphMemAttributeType attribute,
                                           void *value) {
    return FORWARD(cuDeviceGetGraphMemAttribute, 11040, device, (CUgraphMem_attribute)attribute, value);
}
