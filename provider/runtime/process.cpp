#include "provider/runtime/process.h"

#include <dlfcn.h>
#include <algorithm>

#include "base/library.h"
#include "base/log.h"
#include "control/installation.h"
#include "control/words.h"
#include "provider/check/objects.h"
#include "provider/runtime/descriptors.h"
#include "provider/runtime/nic.h"

namespace softrnic::provider {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

control::Installation installation() {
  Dl_info library{};
  ::dladdr(reinterpret_cast<void*>(&installation), &library);
  return control::Installation::of_library(library.dli_fname);
}

// Joining uses calls that are cancellation points, under a lock.
class Uncancellable {
 public:
  Uncancellable() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace

// Never destroyed: the program's threads go on calling while it exits.
Process& Process::get() {
  static auto* const instance = new Process;
  return *instance;
}

Process::Process() {
  ::pthread_atfork([] { get().before_fork(); }, [] { get().after_fork(false); },
                   [] { get().after_fork(true); });
  // A program that polls memory can see a WRITE land, and exit, before its ACK has left.
  (void)std::atexit([] {
    get().drain_all();
    if (watch::is_strict()) watch::objects::list_leftovers();
    if (link::ExclusivePort* port = get().port_) port->close();
    sweep_fabric();
  });
}

control::Client& Process::daemon() {
  const std::lock_guard lock(daemon_mutex_);
  if (!is_connected_ || clients_.back()->has_lost_daemon()) {
    const Uncancellable uncancellable;
    const control::FabricDirectory directory(variable(control::kFabricVariable));
    clients_.push_back(control::Client::join(
        directory, variable(control::kDevicesVariable), installation().command(),
        control::to_number(variable(control::kRunVariable)).value_or(0)));
    is_connected_ = true;
  }
  return *clients_.back();
}

void Process::sweep_fabric() noexcept try {
  control::FabricDirectory(variable(control::kFabricVariable)).sweep();
} catch (const std::exception& error) {
  log::info("{}", error.what());
}

const char* Process::root() noexcept try {
  return daemon().root().c_str();
} catch (const std::exception& error) {
  const std::lock_guard lock(daemon_mutex_);
  if (!std::exchange(has_complained_, true)) log::error("{}", error.what());
  return nullptr;
}

link::ExclusivePort& Process::take_port(const std::string& device) {
  const std::lock_guard lock(port_mutex_);
  if (port_ != nullptr && device == port_device_) return *port_;
  if (port_ != nullptr) {
    fail(EBUSY, "a process can have one exclusive device, and this has {}", port_device_);
  }
  const Uncancellable uncancellable;
  auto reply =
      daemon().exchange(control::Message::of(control::TakePort{}, control::bytes_of_text(device)));
  port_ = load_function<decltype(softrnic_open_exclusive_port)>(
      installation().pump_library(), "softrnic_open_exclusive_port")(reply.fds.at(0).release(),
                                                                     daemon().root().c_str());
  port_device_ = device;
  return *port_;
}

void Process::add(Nic& nic) {
  const std::lock_guard lock(nics_mutex_);
  nics_.push_back(&nic);
}

void Process::remove(Nic& nic) noexcept {
  const std::lock_guard lock(nics_mutex_);
  std::erase(nics_, &nic);
}

void Process::connect_qp(const control::StreamOffer& offer, Fd socket) {
  const std::lock_guard lock(nics_mutex_);
  const auto nic = std::ranges::find(nics_, wire::Qpn(offer.qp_number).slot(),
                                     [](const Nic* each) { return each->identity().slot; });
  if (nic == nics_.end()) fail(EINVAL, "this process has no QP {:#x}", offer.qp_number);
  (*nic)->connect_qp(offer, std::move(socket));
}

void Process::drain_all() noexcept {
  const std::lock_guard lock(nics_mutex_);
  for (Nic* nic : nics_) nic->progress().drain();
}

void Process::before_fork() noexcept {
  daemon_mutex_.lock();
  nics_mutex_.lock();
  for (Nic* nic : nics_) nic->progress().lock();
  descriptors::before_fork();
}

void Process::after_fork(bool is_child) noexcept {
  descriptors::after_fork(is_child);
  for (Nic* nic : nics_) {
    if (is_child) {
      nic->become_orphan();
    } else {
      nic->progress().unlock();
    }
  }
  if (is_child) {
    nics_.clear();
    port_ = nullptr;
    if (std::exchange(is_connected_, false)) clients_.back()->abandon();
  }
  nics_mutex_.unlock();
  daemon_mutex_.unlock();
}

}  // namespace softrnic::provider
