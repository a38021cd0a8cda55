#include "cli/top/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "cli/report.h"

namespace gpuslice::cli {
namespace {

void send(std::string_view codes) {
  [[maybe_unused]] const ssize_t sent = write(STDOUT_FILENO, codes.data(), codes.size());
}

std::vector<int> decode(std::string_view bytes) {
  std::vector<int> keys;
  while (!bytes.empty()) {
    const bool sequence = bytes.starts_with("\033[") || bytes.starts_with("\033O");
    const size_t last = sequence ? std::min(bytes.find_first_not_of("0123456789;", 2), bytes.size() - 1) : 0;
    if (!sequence) keys.push_back(static_cast<unsigned char>(bytes.front()));
    if (sequence && (bytes[last] == 'A' || bytes[last] == 'B'))
      keys.push_back(bytes[last] == 'A' ? Terminal::kUp : Terminal::kDown);
    bytes.remove_prefix(last + 1);
  }
  return keys;
}

}  // namespace

// Made before any driver starts a thread, so that every thread has these signals blocked.
Terminal::Terminal() {
  sigset_t set;
  sigemptyset(&set);
  for (const int each : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGWINCH, SIGTSTP, SIGCONT}) sigaddset(&set, each);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  signals_ = File(signalfd(-1, &set, SFD_CLOEXEC));
  if (!signals_ || tcgetattr(STDIN_FILENO, &before_) != 0) throw system_error("take over", "the terminal");
  take();
}

Terminal::~Terminal() { give_back(); }

void Terminal::take() const {
  termios raw = before_;
  raw.c_lflag &= ~(ICANON | ECHO);
  tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  send("\033[?1049h\033[?25l");  // the other screen, with no cursor
}

void Terminal::give_back() const {
  send("\033[?25h\033[?1049l");
  tcsetattr(STDIN_FILENO, TCSANOW, &before_);
}

Terminal::Size Terminal::size() {
  winsize now{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &now);
  return {now.ws_col != 0 ? now.ws_col : 80U, now.ws_row != 0 ? now.ws_row : 24U};
}

void Terminal::show(const std::vector<std::string>& lines) {
  std::string text;
  for (size_t row = 0; row < lines.size(); ++row) text += fmt::format("\033[{}H\033[K{}", row + 1, lines[row]);
  print_text(text);
}

std::vector<int> Terminal::wait_for_keys(Duration timeout) {
  std::array<pollfd, 2> sources{{{signals_.fd(), POLLIN}, {STDIN_FILENO, POLLIN}}};
  if (poll(sources.data(), sources.size(), static_cast<int>(std::max(timeout, Duration{}) / 1ms + 1)) <= 0) return {};
  if (signalfd_siginfo caught{}; sources[0].revents != 0 && read(signals_.fd(), &caught, sizeof caught) > 0) {
    if (caught.ssi_signo == SIGTSTP) {
      give_back();
      (void)raise(SIGSTOP);
    }
    if (caught.ssi_signo == SIGCONT) take();
    const bool goes_on = caught.ssi_signo == SIGWINCH || caught.ssi_signo == SIGTSTP || caught.ssi_signo == SIGCONT;
    return goes_on ? std::vector<int>{} : std::vector{kQuit};
  }
  std::array<char, 256> bytes{};
  const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
  return count > 0 ? decode({bytes.data(), static_cast<size_t>(count)}) : std::vector{kQuit};
}

}  // namespace gpuslice::cli
