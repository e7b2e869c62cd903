#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/emulator/true_path.h"

namespace auxreel::test {

// The file that kTruePathVariable named.
Result<std::vector<TrueBranch>> ReadTruePath(const std::string& path);

// Where two paths first differ, thread by thread, in words. Empty if they do not.
std::string FirstDifference(std::vector<TrueBranch> actual, std::vector<TrueBranch> expected);

}  // namespace auxreel::test
