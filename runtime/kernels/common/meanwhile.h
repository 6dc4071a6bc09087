// Lets the calling thread run Python while a kernel's other threads work.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>

namespace kerbsight {

// Runs `kernel` without the GIL, and gives it a function that calls `callable`, unless that is None.
// What the callable raises is thrown once the kernel is done.
template <class Kernel>
void without_gil(nanobind::handle callable, Kernel kernel) {
  std::exception_ptr raised;
  {
    nanobind::gil_scoped_release unlocked;
    kernel([&] {
      if (callable.is_none()) return;
      nanobind::gil_scoped_acquire locked;
      try {
        callable();
      } catch (const std::exception&) {
        raised = std::current_exception();
      }
    });
  }
  if (raised) std::rethrow_exception(raised);
}

}  // namespace kerbsight
