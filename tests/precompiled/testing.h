#pragma once

// What is precompiled for the tests, in every build.

#include <gmock/gmock.h>

#include "tests/precompiled/standard.h"
