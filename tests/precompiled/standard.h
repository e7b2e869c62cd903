#pragma once

// A third of the time of a build with sanitizers would go to reading these again for each file.
// The product's release build goes without: gcc 12 warns falsely about the code that it optimises
// out of a precompiled header.

#include <algorithm>
#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>

#include <fmt/format.h>
#include <tl/expected.hpp>
