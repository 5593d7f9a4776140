// The part of Foundation that mpsnn uses. test_api.py checks every name in these headers against Apple's.
#pragma once

#include <cstddef>
#include <cstdint>

using BOOL = bool;
using NSInteger = long;
using NSUInteger = unsigned long;
struct NSZone;
#define YES __objc_yes
#define NO __objc_no
#define nil nullptr

@class NSCoder;

@protocol NSObject
- (Class)class;
- (BOOL)isKindOfClass:(Class)type;
- (BOOL)respondsToSelector:(SEL)selector;
@end

@protocol NSCopying
- (id)copyWithZone:(NSZone*)zone;
@end

@protocol NSCoding
- (void)encodeWithCoder:(NSCoder*)coder;
- (instancetype)initWithCoder:(NSCoder*)coder;
@end

@protocol NSSecureCoding <NSCoding>
@property(class, readonly) BOOL supportsSecureCoding;
@end

__attribute__((objc_root_class))
@interface NSObject<NSObject> {
  Class isa;
}
+ (instancetype)alloc;
+ (instancetype)new;
+ (Class)class;
- (instancetype)init;
- (void)dealloc;
@end

@interface NSString : NSObject
+ (instancetype)stringWithUTF8String:(const char*)text;
@property(nonatomic, readonly) const char* UTF8String;
@end

@interface NSConstantString : NSString {
  const char* bytes;
  unsigned length;
}
@end

@interface NSData : NSObject
+ (instancetype)dataWithBytes:(const void*)bytes length:(NSUInteger)length;
@property(nonatomic, readonly) const void* bytes;
@property(nonatomic, readonly) NSUInteger length;
@end

@interface NSError : NSObject
@property(nonatomic, readonly) NSString* localizedDescription;
@end

struct NSFastEnumerationState {
  unsigned long state;
  id __unsafe_unretained* itemsPtr;
  unsigned long* mutationsPtr;
  unsigned long extra[5];
};

@interface NSArray<__covariant T> : NSObject
+ (instancetype)arrayWithObjects:(const T[])objects count:(NSUInteger)count;
- (T)objectAtIndexedSubscript:(NSUInteger)index;
- (NSUInteger)countByEnumeratingWithState:(NSFastEnumerationState*)state
                                  objects:(id __unsafe_unretained[])objects
                                    count:(NSUInteger)count;
@property(nonatomic, readonly) NSUInteger count;
@property(nonatomic, readonly) T firstObject;
@end

@interface NSMutableArray<T> : NSArray <T>
- (void)addObject:(T)object;
@end

@interface NSCoder : NSObject
- (void)encodeInteger:(NSInteger)number forKey:(NSString*)key;
- (NSInteger)decodeIntegerForKey:(NSString*)key;
@end

@interface NSKeyedArchiver : NSCoder
+ (NSData*)archivedDataWithRootObject:(id)object requiringSecureCoding:(BOOL)isSecure error:(NSError**)error;
@end

@interface NSKeyedUnarchiver : NSCoder
+ (id)unarchivedObjectOfClass:(Class)type fromData:(NSData*)data error:(NSError**)error;
@end
