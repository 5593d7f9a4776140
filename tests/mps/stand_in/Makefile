# Builds the MPS device's Objective-C++ and the stand-in into one library, to preload beside a built mpsnn:
#   make CXX=clang++ BUILD=<absolute folder> LIBRARY=<absolute path of libmpsnn.so>

CORE := ../../../cpp
VPATH := $(CORE)/devices/mps ..
OBJECTS := $(patsubst %,$(BUILD)/%.o,$(notdir $(wildcard *.mm *.cpp $(CORE)/devices/mps/*.mm)))
FLAGS := -std=c++20 -fPIC -MMD -MP -Wall -Werror -Iinclude -I$(CORE) -I$(CORE)/include
OBJC := -fobjc-runtime=macosx-10.7 -fobjc-arc -fblocks -fno-constant-cfstrings

all: $(BUILD)/libstand_in.so $(BUILD)/liblowered_on_cpu.so
$(BUILD)/libstand_in.so: $(OBJECTS)
$(BUILD)/liblowered_on_cpu.so: $(BUILD)/lowered_on_cpu.cpp.o

$(BUILD)/%.so: $(LIBRARY)
	$(CXX) -shared -fuse-ld=lld -Wl,-z,defs -Wl,-rpath,$(dir $(LIBRARY)) $^ -o $@

$(BUILD)/%.cpp.o: %.cpp
	$(CXX) $(FLAGS) -O1 -c $< -o $@

$(BUILD)/%.mm.o: %.mm
	$(CXX) $(FLAGS) $(OBJC) -c $< -o $@

$(BUILD)/metal.mm.o: FLAGS += -DSTAND_IN_COMPILER='"$(CXX)"' -DSTAND_IN_BUILD='"$(BUILD)"' -DSTAND_IN_INCLUDE='"$(CURDIR)/include"'
# The stand-in leaves out the methods that mpsnn has no use for.
$(BUILD)/nodes.mm.o: FLAGS += -Wno-protocol -Wno-objc-property-implementation

-include $(wildcard $(BUILD)/*.d)
