#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "control/client.h"
#include "dataplane/link/exclusive_port.h"

namespace softrnic::provider {

class Nic;

// What all contexts of this process share: the way to the daemon, and the care of fork and exit.
class Process {
 public:
  static Process& get();

  // Joins the fabric on first use, and again in a forked child. Throws if it cannot.
  control::Client& daemon();
  // The folder that stands in for / in RDMA paths. Null, after a line in the log, on failure.
  const char* root() noexcept;

  // Starts the port of an exclusive device in this process, where it stays until exit.
  link::ExclusivePort& take_port(const std::string& device);

  void add(Nic& nic);
  void remove(Nic& nic) noexcept;
  // Gives an iWARP connection to the context that has its QP.
  void connect_qp(const control::StreamOffer& offer, Fd socket);
  // Takes in all packets that have arrived, and sends the ACKs that are due.
  void drain_all() noexcept;

 private:
  static void sweep_fabric() noexcept;
  Process();

  void before_fork() noexcept;
  void after_fork(bool is_child) noexcept;

  std::mutex daemon_mutex_;
  // The last is current. Earlier ones are closed, but threads may still refer to them.
  std::vector<std::unique_ptr<control::Client>> clients_;
  bool is_connected_ = false;
  bool has_complained_ = false;
  std::mutex port_mutex_;
  std::string port_device_;
  std::atomic<link::ExclusivePort*> port_ = nullptr;
  std::mutex nics_mutex_;
  std::vector<Nic*> nics_;
};

}  // namespace softrnic::provider
