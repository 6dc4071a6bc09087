// OpenCV's bilinear remap with fixed-point maps and a repeated border.

struct Remap {
  Image source;
  const int* whole;                // x in the low half, and y in the high one
  const unsigned short* fraction;  // 32 times the 32nds of y, plus those of x
  Byte* target;
  int width, channels;
};

KERNEL(remap, Remap) {
  const int x = thread_x();
  if (x >= job.width) return;
  const Index i = Index(blockIdx.y) * job.width + x;
  const Image& image = job.source;
  const int whole = __ldg(job.whole + i), fraction = __ldg(job.fraction + i);
  const int column = short(whole), row = whole >> 16, across = fraction & 31, down = fraction >> 5 & 31;
  const int left = clamped(column, 0, image.width - 1), right = clamped(column + 1, 0, image.width - 1);
  const int top = clamped(row, 0, image.height - 1), bottom = clamped(row + 1, 0, image.height - 1);
  for (int c = 0; c < job.channels; ++c) {
    const int upper = image.at(top, left, c) * (32 - across) + image.at(top, right, c) * across;
    const int lower = image.at(bottom, left, c) * (32 - across) + image.at(bottom, right, c) * across;
    job.target[i * job.channels + c] = (upper * (32 - down) + lower * down + 512) >> 10;
  }
}
