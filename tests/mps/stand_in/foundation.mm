#import <Foundation/Foundation.h>

#include <map>
#include <vector>

#include "stand_in.h"

using stand_in::require;

extern "C" {
id runtime_allocate(Class type) __attribute__((ns_returns_retained));
void runtime_free(void* object);
bool runtime_responds(id object, SEL selector);
bool runtime_is_kind(id object, Class type);
}

@implementation NSObject
+ (instancetype)alloc {
  return runtime_allocate(self);
}
+ (instancetype)new {
  return [[self alloc] init];
}
+ (Class)class {
  return self;
}
- (instancetype)init {
  return self;
}
- (void)dealloc {
  runtime_free((__bridge void*)self);
}
- (Class)class {
  return *static_cast<Class*>((__bridge void*)self);
}
- (BOOL)isKindOfClass:(Class)type {
  return runtime_is_kind(self, type);
}
- (BOOL)respondsToSelector:(SEL)selector {
  return runtime_responds(self, selector);
}
@end

/// NSString itself can have no variables, because the compiler lays out constant strings.
@interface StandInString : NSString {
 @public
  std::string text;
}
@end

@implementation StandInString
- (const char*)UTF8String {
  return text.c_str();
}
@end

@implementation NSString
@dynamic UTF8String;
+ (instancetype)stringWithUTF8String:(const char*)text {
  StandInString* string = [StandInString new];
  string->text = text;
  return string;
}
@end

@implementation NSConstantString
- (const char*)UTF8String {
  return bytes;
}
@end

@implementation NSData {
  std::string _contents;
}
+ (instancetype)dataWithBytes:(const void*)bytes length:(NSUInteger)length {
  NSData* data = [self new];
  data->_contents.assign(static_cast<const char*>(bytes), length);
  return data;
}
- (const void*)bytes {
  return _contents.data();
}
- (NSUInteger)length {
  return _contents.size();
}
@end

@implementation NSError
- (NSString*)localizedDescription {
  return @"the stand-in failed";
}
@end

@interface NSArray () {
 @protected
  std::vector<id> _objects;
}
@end

@implementation NSArray
+ (instancetype)arrayWithObjects:(const id[])objects count:(NSUInteger)count {
  NSMutableArray* array = [NSMutableArray new];
  for (NSUInteger index = 0; index < count; ++index) [array addObject:objects[index]];
  return array;
}
- (id)objectAtIndexedSubscript:(NSUInteger)index {
  require(index < _objects.size(), "an index must be inside its array");
  return _objects[index];
}
- (NSUInteger)count {
  return _objects.size();
}
- (id)firstObject {
  return _objects.empty() ? nil : _objects[0];
}
- (NSUInteger)countByEnumeratingWithState:(NSFastEnumerationState*)state
                                  objects:(id __unsafe_unretained[])objects
                                    count:(NSUInteger)count {
  if (state->state == _objects.size()) return 0;
  objects[0] = _objects[state->state++];
  state->itemsPtr = objects;
  state->mutationsPtr = state->extra;
  return 1;
}
@end

@implementation NSMutableArray
- (void)addObject:(id)object {
  require(object, "an array cannot hold nil");
  _objects.push_back(object);
}
@end

@implementation NSCoder {
  std::map<std::string, NSInteger> _numbers;
}
- (void)encodeInteger:(NSInteger)number forKey:(NSString*)key {
  require(_numbers.emplace(key.UTF8String, number).second, "a key must be encoded once");
}
- (NSInteger)decodeIntegerForKey:(NSString*)key {
  return _numbers[key.UTF8String];
}
@end

@interface StandInArchive : NSData
@property(nonatomic) Class type;
@property(nonatomic) NSCoder* coder;
@end

@implementation StandInArchive
@end

@implementation NSKeyedArchiver
+ (NSData*)archivedDataWithRootObject:(id)object requiringSecureCoding:(BOOL)isSecure error:(NSError**)error {
  if (isSecure && ![[object class] supportsSecureCoding]) return nil;
  StandInArchive* archive = [StandInArchive new];
  archive.type = [object class];
  archive.coder = [self new];
  [object encodeWithCoder:archive.coder];
  return archive;
}
@end

@implementation NSKeyedUnarchiver
+ (id)unarchivedObjectOfClass:(Class)type fromData:(NSData*)data error:(NSError**)error {
  StandInArchive* archive = (StandInArchive*)data;
  id object = [archive.type alloc];
  return [object isKindOfClass:type] ? [object initWithCoder:archive.coder] : nil;
}
@end
