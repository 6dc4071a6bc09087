// Packs an array that has gaps, or its axes in another order.

struct Gather {
  const Byte* source;
  Byte* target;
  Index shape[8], strides[8], count;
  int axes, item_bytes;
};

KERNEL(gather, Gather) {
  const Index item = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (item >= job.count) return;
  Index rest = item, from = 0;
#pragma unroll
  for (int axis = 7; axis >= 0; --axis) {
    if (axis >= job.axes) continue;
    from += rest % job.shape[axis] * job.strides[axis];
    rest /= job.shape[axis];
  }
  for (int i = 0; i < job.item_bytes; ++i) job.target[item * job.item_bytes + i] = job.source[from + i];
}
