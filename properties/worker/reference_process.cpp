#include "properties/worker/reference_process.h"

#include "properties/worker/fork_server.h"
#include "properties/worker/parcels.h"
#include "reference/spec/checks.h"

namespace kernvet {

ReferenceProcess::ReferenceProcess(const std::string& request, int caller)
    : process_(caller >= 0 ? std::make_unique<Process>(caller)
                           : std::make_unique<Process>(python_command(kReferenceModule),
                                                       std::vector<std::string>())) {
  op_ = make_own_op(checked(ask({request})).json,
                    [this](const Parcel& question) { return ask(question); });
}

Parcel ReferenceProcess::ask(const Parcel& question) {
  constexpr Seconds kLongest{2 * 3600};
  const std::lock_guard lock(guard_);
  if (ending_.empty()) {
    send_parcel(process_->channel(), question);
    const Channel::Message answer = process_->await(kLongest);
    if (answer.state == Channel::State::received) return parcel_in(answer);
    ending_ = process_->end_silent(answer.state, kLongest);
  }
  reject("the process of the reference, not of the kernel, ended: {}{}", ending_,
         op_.own ? "" : kNeedsPythonPackage);
}

}  // namespace kernvet
