// The same source, paused and resumed by a thread of its own, which no decoding can delay.
#pragma once

#include <memory>

#include "proto/event/source.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {

std::unique_ptr<Source> WithDutyCycle(std::unique_ptr<Source> source, Duty duty);

}  // namespace auxreel
