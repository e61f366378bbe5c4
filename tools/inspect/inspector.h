#pragma once

#include <cstdio>

#include "tools/inspect/report.h"

namespace softrnic::inspect {

// Reads a pcap or pcapng file to its end or its damage, and closes it. Throws if it is no capture,
// or is of a link that we cannot read.
Report read_capture(std::FILE* file, bool draws_ladders);
// The same for a file that may be compressed with gzip. "-" is the standard input.
Report read_capture(const std::string& path, bool draws_ladders);

}  // namespace softrnic::inspect
