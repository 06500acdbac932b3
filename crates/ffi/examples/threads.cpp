// Four threads match against one trie, while another changes it.
//
//   c++ -std=c++17 -pthread threads.cpp $(pkg-config --cflags --libs topicroute) -o threads

#include <topicroute.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr uint64_t kDevices = 10000, kPassing = kDevices;

topicroute_text text(std::string_view view) { return {view.data(), view.size()}; }

void check(topicroute_status status) {
  if (status != TOPICROUTE_OK) throw std::runtime_error(topicroute_error_message());
}

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle *)>;

// Sends each device a command, 16 at a time, and counts those that are found.
size_t command_all(const topicroute_trie *trie) {
  topicroute_matcher *raw;
  check(topicroute_matcher_new(trie, &raw));
  Owned<topicroute_matcher> matcher(raw, topicroute_matcher_free);

  size_t found = 0;
  for (uint64_t first = 0; first < kDevices; first += 16) {
    std::string names[16];
    topicroute_text topics[16];
    topicroute_matches matches[16];
    for (size_t n = 0; n < 16; n++) {
      names[n] = "device/" + std::to_string(first + n) + "/cmd/reboot";
      topics[n] = text(names[n]);
    }
    check(topicroute_match_batch(matcher.get(), topics, 16, matches));
    for (size_t n = 0; n < 16; n++) {
      found += std::count(matches[n].values, matches[n].values + matches[n].count, first + n);
    }
  }
  return found;
}

}  // namespace

int main() {
  topicroute_trie *raw;
  check(topicroute_trie_new(&raw));
  Owned<topicroute_trie> trie(raw, topicroute_trie_free);
  for (uint64_t device = 0; device < kDevices; device++) {
    check(topicroute_trie_insert(raw, text("device/" + std::to_string(device) + "/cmd/#"), device, nullptr));
  }

  std::atomic<bool> is_over = false;
  auto writer = std::async(std::launch::async, [&] {
    while (!is_over) {
      check(topicroute_trie_insert(raw, text("device/+/cmd/reboot"), kPassing, nullptr));
      check(topicroute_trie_remove(raw, text("device/+/cmd/reboot"), kPassing, nullptr));
    }
  });
  std::vector<std::future<size_t>> readers;
  for (int n = 0; n < 4; n++) readers.push_back(std::async(std::launch::async, command_all, raw));
  for (auto &reader : readers) reader.wait();
  is_over = true;
  writer.get();

  size_t found = 0;
  for (auto &reader : readers) found += reader.get();
  std::cout << found << " commands found their devices\n";
}
