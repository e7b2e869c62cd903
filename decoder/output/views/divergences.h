// The part of an explanation that names branches and loops. Any thread may call these.
#pragma once

#include <string>

#include "decoder/analysis/coverage.h"
#include "decoder/analysis/lines/divergence.h"
#include "decoder/output/json_writer.h"

namespace auxreel {

std::string DivergencesText(const Divergences& divergences, CostUnit unit);

// As the members "divergences" and "divergences_incomplete".
void WriteDivergences(JsonWriter& json, const Divergences& divergences);

}  // namespace auxreel
