#pragma once

#include "devices/mps/data_sources.h"

namespace mpsnn::mps {

/// The data source that a forward node needs, or nil.
MpsnnDataSource* make_data_source(const Node& node, const Schedule& schedule);

/// The MPSNNFilterNode that a forward node stands for, with its padding policy.
MPSNNFilterNode* make_filter(const Node& node, const Schedule& schedule, NSArray<MPSNNImageNode*>* sources,
                             MpsnnDataSource* data_source);

}  // namespace mpsnn::mps
