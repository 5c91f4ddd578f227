// The arithmetic of a reducer.
#pragma once

#include <span>

#include "reducer/wire.h"

namespace reducer {

// Adds the parts element by element, in their order and in fp32, and rounds once. So the same parts give the
// same bits on any processor. Nothing needs to be aligned.
void SumParts(std::span<const char* const> parts, size_t elements, Type type, char* sum);

}  // namespace reducer
