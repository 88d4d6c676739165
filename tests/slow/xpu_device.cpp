// Stands in for libc10_xpu: its one stream is a queue on the OpenCL CPU device.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/xpu/XPUStream.h>

#include <algorithm>
#include <sycl/sycl.hpp>

static sycl::queue &the_queue() {
  static auto *queue = new sycl::queue(sycl::cpu_selector_v, sycl::property::queue::in_order());
  return *queue;
}

namespace c10::xpu {

XPUStream getCurrentXPUStream(DeviceIndex) {
  return XPUStream(XPUStream::UNCHECKED, Stream(Stream::DEFAULT, Device(kXPU, 0)));
}

sycl::queue &XPUStream::queue() const { return the_queue(); }

}  // namespace c10::xpu

static at::Tensor on_device(const float *values, int64_t count) {
  float *memory = sycl::malloc_shared<float>(count, the_queue());
  std::copy_n(values, count, memory);
  c10::Storage storage({}, count * sizeof(float), c10::DataPtr(memory, c10::Device(c10::kXPU, 0)));
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::XPU), caffe2::TypeMeta::Make<float>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({count});
  return tensor;
}

// Calls `name(out, input)` through torch's dispatcher, on XPU tensors.
extern "C" void call(const char *name, float *out, const float *input, int64_t count) {
  const at::Tensor target = on_device(out, count);
  std::vector<c10::IValue> stack{target, on_device(input, count)};
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
  the_queue().wait();
  std::copy_n(target.const_data_ptr<float>(), count, out);
}
