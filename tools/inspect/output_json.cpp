#include <nlohmann/json.hpp>

#include "tools/inspect/output.h"

namespace softrnic::inspect {
namespace {

using Json = nlohmann::ordered_json;

double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

Json describe(const FindingCounts& counts) {
  Json json;
  for (size_t kind = 0; kind < counts.size(); ++kind) json[kFindingNames[kind]] = counts[kind];
  return json;
}

Json describe(const Side& side) {
  Json json{{"address", side.address},
            {"qp", side.qp ? Json(*side.qp) : Json()},
            {"packets", side.packets},
            {"payload_bytes", side.payload_bytes}};
  for (size_t verb = 0; verb < kVerbNames.size(); ++verb) {
    json[kVerbNames[verb]] = {{"messages", side.requests[verb].messages},
                              {"bytes", side.requests[verb].bytes}};
  }
  return json;
}

Json describe(const Connection& connection) {
  Json notes = Json::array();
  for (const Note& note : connection.notes) {
    notes.push_back({{"frame", note.frame},
                     {"kind", kFindingNames[static_cast<size_t>(note.kind)]},
                     {"text", note.text}});
  }
  return {{"protocol", connection.protocol},
          {"sides", Json::array({describe(connection.sides[0]), describe(connection.sides[1])})},
          {"handshake", connection.handshake},
          {"start", seconds(connection.start)},
          {"seconds", seconds(connection.end - connection.start)},
          {"bits_per_second", connection.bits_per_second()},
          {"rnr_stall_seconds", seconds(connection.rnr_stall)},
          {"findings", describe(connection.findings)},
          {"notes", notes}};
}

}  // namespace

std::string to_json(const Report& report) {
  Json json{{"frames", report.frames},
            {"seconds", seconds(report.time)},
            {"roce_packets", report.roce_packets},
            {"mpa_frames", report.mpa_frames},
            {"fpdus", report.fpdus},
            {"good_crcs", report.good_crcs},
            {"unchecked_crcs", report.unchecked_crcs},
            {"findings", describe(report.findings)},
            {"damage", nullptr},
            {"connection_count", report.connection_count},
            {"connections", Json::array()}};
  if (const auto& damage = report.damage) {
    json["damage"] = {
        {"after_frame", report.frames}, {"offset", damage->offset}, {"cause", damage->cause}};
  }
  for (const auto& connection : report.connections)
    json["connections"].push_back(describe(*connection));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace softrnic::inspect
