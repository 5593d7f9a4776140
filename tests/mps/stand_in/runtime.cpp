// Enough of Apple's Objective-C runtime for one x86-64 ELF library that clang built with -fobjc-runtime=macosx.

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace {

// These mirror the tables that the compiler emits.

using Selector = const char*;
struct ObjcClass;
struct Object {
  ObjcClass* isa;
};

template <class T>
struct Table {
  uint32_t entry_size, count;
  T* begin() { return reinterpret_cast<T*>(this + 1); }
  T* end() { return begin() + count; }
};
struct Method {
  Selector name;
  const char* types;
  void* function;
};
struct Variable {
  long* offset;
  const char *name, *type;
  uint32_t alignment, size;
};
struct ClassData {
  uint32_t flags, start, size;
  void* layout;
  const char* name;
  Table<Method>* methods;
  void* protocols;
  Table<Variable>* variables;
};
struct ObjcClass : Object {
  ObjcClass* superclass;
  void *cache, *vtable;
  ClassData* data;
};

/// Precedes each object on the heap.
struct alignas(16) Header {
  std::atomic<long> references = 1;
};
Header* header_of(Object* object) { return reinterpret_cast<Header*>(object) - 1; }

bool is_counted(Object* object) {
  constexpr uint32_t metaclass = 1;
  return object && !(object->isa->data->flags & metaclass) && std::strcmp(object->isa->data->name, "NSConstantString");
}

std::atomic<long> live_objects = 0;
/// A null entry opens a pool.
thread_local std::vector<Object*> autoreleased;

void* own_method(ObjcClass* type, Selector name) {
  if (!type->data->methods) return nullptr;
  for (const Method& method : *type->data->methods) {
    if (std::strcmp(method.name, name) == 0) return method.function;
  }
  return nullptr;
}

void* find_method(ObjcClass* type, Selector name) {
  for (; type; type = type->superclass) {
    if (void* function = own_method(type, name)) return function;
  }
  return nullptr;
}

void* method(ObjcClass* type, Selector name) {
  void* function = find_method(type, name);
  if (!function) stand_in::abort_with(type->data->name, " does not respond to ", name);
  return function;
}

void call(void* function, Object* object) {
  if (function) reinterpret_cast<void (*)(Object*, Selector)>(function)(object, nullptr);
}

/// Moves a class's variables past those that its superclass keeps out of its header.
void lay_out(ObjcClass* type) {
  if (!type->superclass) return;
  lay_out(type->superclass);
  ClassData& data = *type->data;
  if (data.start >= type->superclass->data->size) return;
  const uint32_t shift = (type->superclass->data->size - data.start + 15) / 16 * 16;
  if (data.variables) {
    for (const Variable& variable : *data.variables) *variable.offset += shift;
  }
  data.start += shift;
  data.size += shift;
}

void construct(Object* object, ObjcClass* type) {
  if (type->superclass) construct(object, type->superclass);
  call(own_method(type, ".cxx_construct"), object);
}

struct Super {
  Object* self;
  ObjcClass* type;
};

}  // namespace

// A message saves the argument registers, looks its method up, and jumps to it. One to nil returns zero.
asm(R"(
.macro message name, lookup, receiver, selector, load_self
  .globl \name
  .type \name, @function
\name:
  .irp register, rax, rdi, rsi, rdx, rcx, r8, r9
    push %\register
  .endr
  sub $128, %rsp
  .irp index, 0, 1, 2, 3, 4, 5, 6, 7
    movaps %xmm\index, 16*\index(%rsp)
  .endr
  mov %\receiver, %rdi
  mov %\selector, %rsi
  call \lookup@PLT
  mov %rax, %r11
  .irp index, 0, 1, 2, 3, 4, 5, 6, 7
    movaps 16*\index(%rsp), %xmm\index
  .endr
  add $128, %rsp
  .irp register, r9, r8, rcx, rdx, rsi, rdi, rax
    pop %\register
  .endr
  .if \load_self
    mov (%\receiver), %\receiver
  .endif
  jmp *%r11
.endm
.text
message objc_msgSend, look_up_method, rdi, rsi, 0
message objc_msgSend_stret, look_up_method, rsi, rdx, 0
message objc_msgSendSuper2, look_up_inherited, rdi, rsi, 1
.globl message_to_nil, __objc_personality_v0
message_to_nil:
  xor %eax, %eax
  xorps %xmm0, %xmm0
  ret
__objc_personality_v0:
  jmp __gxx_personality_v0@PLT
)");

extern "C" {

void *_objc_empty_cache, *_objc_empty_vtable;
void message_to_nil();

void* look_up_method(Object* object, Selector name) {
  return object ? method(object->isa, name) : reinterpret_cast<void*>(message_to_nil);
}
void* look_up_inherited(Super* super, Selector name) { return method(super->type->superclass, name); }

Object* objc_retain(Object* object) {
  if (is_counted(object)) ++header_of(object)->references;
  return object;
}
void objc_release(Object* object) {
  if (is_counted(object) && --header_of(object)->references == 0) call(method(object->isa, "dealloc"), object);
}
void objc_storeStrong(Object** place, Object* object) { objc_release(std::exchange(*place, objc_retain(object))); }

Object* objc_autorelease(Object* object) {
  if (!object) return object;
  if (autoreleased.empty()) stand_in::abort_with(object->isa->data->name, " was autoreleased with no pool in place");
  return autoreleased.emplace_back(object);
}
Object* objc_autoreleaseReturnValue(Object* object) { return objc_autorelease(object); }
Object* objc_retainAutorelease(Object* object) { return objc_autorelease(objc_retain(object)); }
Object* objc_retainAutoreleaseReturnValue(Object* object) { return objc_retainAutorelease(object); }
Object* objc_retainAutoreleasedReturnValue(Object* object) { return objc_retain(object); }

size_t objc_autoreleasePoolPush() {
  autoreleased.push_back(nullptr);
  return autoreleased.size() - 1;
}
void objc_autoreleasePoolPop(size_t start) {
  while (autoreleased.size() > start) {
    Object* object = autoreleased.back();
    autoreleased.pop_back();
    objc_release(object);
  }
}

void objc_enumerationMutation(Object*) { stand_in::abort_with("an array changed while it was enumerated"); }

// For NSObject.

Object* runtime_allocate(ObjcClass* type) {
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  lay_out(type);
  lock.unlock();
  auto* object = reinterpret_cast<Object*>(new (std::calloc(1, sizeof(Header) + type->data->size)) Header + 1);
  object->isa = type;
  construct(object, type);
  ++live_objects;
  stand_in::record(type->data->name);
  return object;
}

void runtime_free(Object* object) {
  for (ObjcClass* type = object->isa; type; type = type->superclass) call(own_method(type, ".cxx_destruct"), object);
  std::free(header_of(object));
  --live_objects;
}

bool runtime_responds(Object* object, Selector name) { return find_method(object->isa, name); }

bool runtime_is_kind(Object* object, ObjcClass* wanted) {
  ObjcClass* type = object->isa;
  while (type && type != wanted) type = type->superclass;
  return type;
}

const char* runtime_class_name(Object* object) { return object->isa->data->name; }
long stand_in_live_objects() { return live_objects; }
}
