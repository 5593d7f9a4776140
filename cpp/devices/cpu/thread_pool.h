#pragma once

#include <cstdint>

namespace mpsnn::cpu {

/// The cores that this process may use.
int available_cores();

/// Refers to a callable `(task, thread)`, which must not throw.
class TaskFunction {
 public:
  template <class Function>
  TaskFunction(const Function& function)
      : function_(&function),
        call_([](const void* self, int64_t task, int thread) { (*static_cast<const Function*>(self))(task, thread); }) {
  }

  void operator()(int64_t task, int thread) const { call_(function_, task, thread); }

 private:
  const void* function_;
  void (*call_)(const void*, int64_t, int);
};

/// Runs tasks 0 to `count` on at most `threads` threads, numbered from 0, which is the caller's.
///
/// Each thread starts on its own run of neighbouring tasks, so that from one step to the next it finds its part of
/// an image in its own cache, and then helps the others. Which thread runs a task must not affect the result.
/// The process has one pool. While it is busy, other callers run their tasks by themselves.
void parallel_for(int threads, int64_t count, TaskFunction function);

}  // namespace mpsnn::cpu
