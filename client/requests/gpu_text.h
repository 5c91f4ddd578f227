// What `muster gpus` and `top` both say of one GPU.
#pragma once

#include <string>

#include "proto/api.pb.h"

namespace muster::client {

// "17", or for parts of a GPU "17 (0.25), 18 (0.5)". Empty if it has no job.
std::string JobsOn(const pb::Node::Device& gpu);
// With commas. Empty if it has none.
std::string UsersOn(const pb::Node::Device& gpu);
// Why the GPU is in its state, and what slows it down. Empty if there is nothing to say.
std::string RemarkOn(const pb::Node::Device& gpu);

}  // namespace muster::client
