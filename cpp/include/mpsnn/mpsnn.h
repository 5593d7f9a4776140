#pragma once

// The whole public API but metal.h, which needs Objective-C++.

#include "mpsnn/error.h"
#include "mpsnn/graph.h"
#include "mpsnn/image.h"
#include "mpsnn/load.h"
#include "mpsnn/nodes/arithmetic.h"
#include "mpsnn/nodes/convolution.h"
#include "mpsnn/nodes/gradient.h"
#include "mpsnn/nodes/layout.h"
#include "mpsnn/nodes/loss.h"
#include "mpsnn/nodes/neuron.h"
#include "mpsnn/nodes/normalization.h"
#include "mpsnn/nodes/pooling.h"
#include "mpsnn/nodes/reduction.h"
#include "mpsnn/nodes/resize.h"
#include "mpsnn/trainer.h"
