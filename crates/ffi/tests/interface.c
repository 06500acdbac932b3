// Each function, used well and badly. `scripts/check_ffi.py` runs it under AddressSanitizer.

#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <topicroute.h>

#define OK(call) assert((call) == TOPICROUTE_OK)
#define FAILS(call, status, code, words) \
  assert((call) == (status) && topicroute_error_reason_code() == (code) && strstr(topicroute_error_message(), words))
#define LACKS(call, name) FAILS(call, TOPICROUTE_BAD_ARGUMENT, 0x83, name " is null")

static const topicroute_text NOWHERE = {NULL, 1};

static topicroute_text text(const char *string) {
  return (topicroute_text){string, strlen(string)};
}

static void texts(void) {
  assert(topicroute_error_reason_code() == 0 && *topicroute_error_message() == 0);
  OK(topicroute_check_topic((topicroute_text){"a/b/#", 3}));
  OK(topicroute_check_filter(text("$share/g/a/+")));
  FAILS(topicroute_check_topic(text("a/+")), TOPICROUTE_BAD_TEXT, 0x90, "cannot hold '+'");
  FAILS(topicroute_check_topic(text("\xff")), TOPICROUTE_BAD_TEXT, 0x90, "UTF-8");
  FAILS(topicroute_check_topic((topicroute_text){"a\0b", 3}), TOPICROUTE_BAD_TEXT, 0x90, "U+0000");
  FAILS(topicroute_check_topic((topicroute_text){NULL, 0}), TOPICROUTE_BAD_TEXT, 0x90, "empty");
  FAILS(topicroute_check_topic((topicroute_text){"a", SIZE_MAX}), TOPICROUTE_BAD_ARGUMENT, 0x83, "length");
  FAILS(topicroute_check_filter(text("#/a")), TOPICROUTE_BAD_TEXT, 0x8F, "last level");
  LACKS(topicroute_check_topic(NOWHERE), "topic");
  LACKS(topicroute_check_filter(NOWHERE), "filter");

  bool matches;
  OK(topicroute_filter_matches(text("$share/g/a/#"), text("a"), &matches));
  assert(matches);
  OK(topicroute_filter_matches(text("#"), text("$SYS"), &matches));
  assert(!matches);
  LACKS(topicroute_filter_matches(text("a"), text("a"), NULL), "matches");
}

static void trie(void) {
  topicroute_trie *trie;
  topicroute_matcher *matcher = (topicroute_matcher *)&trie;
  topicroute_matches one, many[40];
  bool answer;
  LACKS(topicroute_trie_new(NULL), "trie");
  LACKS(topicroute_matcher_new(NULL, &matcher), "trie");
  assert(!matcher);
  OK(topicroute_trie_new(&trie));
  OK(topicroute_matcher_new(trie, &matcher));
  LACKS(topicroute_trie_insert(NULL, text("a"), 1, NULL), "trie");
  LACKS(topicroute_trie_remove(trie, NOWHERE, 1, NULL), "filter");
  FAILS(topicroute_trie_insert(trie, text("a+"), 1, NULL), TOPICROUTE_BAD_TEXT, 0x8F, "whole level");
  for (int turn = 0; turn < 2; turn++) {
    OK(topicroute_trie_insert(trie, text("gone"), 1, &answer));
    assert(answer == !turn);
  }
  for (int turn = 0; turn < 2; turn++) {
    OK(topicroute_trie_remove(trie, text("gone"), 1, &answer));
    assert(answer == !turn);
  }

  // Topic N has N % 5 * 100 values from N * 1000 up, and each seventh topic is not valid.
  char names[40][8];
  topicroute_text topics[40];
  for (size_t n = 0; n < 40; n++) {
    snprintf(names[n], sizeof names[n], n % 7 ? "t/%d" : "+/%d", (int)n);
    topics[n] = text(names[n]);
    for (size_t k = 0; n % 7 && k < n % 5 * 100; k++) OK(topicroute_trie_insert(trie, topics[n], n * 1000 + k, NULL));
  }
  topicroute_trie_free(trie);
  // At first the matcher's array has to grow. Later it has room, and the values come from the cache.
  for (int turn = 0; turn < 3; turn++) {
    OK(topicroute_match_batch(matcher, topics, 40, many));
    for (size_t n = 0; n < 40; n++) {
      assert(many[n].status == (n % 7 ? TOPICROUTE_OK : TOPICROUTE_BAD_TEXT));
      assert(many[n].count == (n % 7 ? n % 5 * 100 : 0));
      for (size_t k = 0; k < many[n].count; k++) assert(many[n].values[k] / 1000 == n);
    }
  }
  OK(topicroute_match(matcher, text("t/4"), &one));
  assert(one.count == 400 && one.values[399] / 1000 == 4);
  FAILS(topicroute_match(matcher, text("#"), &one), TOPICROUTE_BAD_TEXT, 0x90, "topic");
  assert(one.count == 0 && one.status == TOPICROUTE_BAD_TEXT);
  OK(topicroute_match_batch(matcher, NULL, 0, NULL));
  LACKS(topicroute_match(NULL, text("a"), &one), "matcher");
  LACKS(topicroute_match(matcher, text("a"), NULL), "matches");
  LACKS(topicroute_match_batch(matcher, NULL, 1, many), "topics");
  LACKS(topicroute_match_batch(matcher, topics, 1, NULL), "matches");
  topicroute_matcher_free(matcher);
  topicroute_matcher_free(NULL);
  topicroute_trie_free(NULL);
}

static topicroute_recipients route(topicroute_publisher *publisher, const char *topic, const char *sender) {
  topicroute_message message = {.topic = text(topic), .sender = text(sender), .qos = 1, .retain = true};
  topicroute_recipients recipients;
  OK(topicroute_route(publisher, &message, &recipients));
  return recipients;
}

static bool is_for(topicroute_recipient recipient, const topicroute_session *session) {
  topicroute_session_key key;
  OK(topicroute_session_get_key(session, &key));
  return key.index == recipient.session.index && key.generation == recipient.session.generation;
}

static void routing(void) {
  topicroute_router *router;
  topicroute_publisher *publisher;
  topicroute_session *a, *b, *other;
  topicroute_recipients found;
  bool answer;
  FAILS(topicroute_router_new(&(topicroute_router_options){.strategy = 5}, &router), TOPICROUTE_BAD_ARGUMENT, 0x83, "strategy 5");
  OK(topicroute_router_new(&(topicroute_router_options){.max_sessions = 2, .max_subscriptions = 3}, &router));
  OK(topicroute_publisher_new(router, &publisher));
  OK(topicroute_session_open(router, text("a"), false, &a, &answer));
  assert(!answer);
  OK(topicroute_session_open(router, text("b"), true, &b, NULL));
  FAILS(topicroute_session_open(router, text("c"), true, &other, NULL), TOPICROUTE_REFUSED, 0x97, "2");
  FAILS(topicroute_session_open(router, text("\xff"), true, &other, NULL), TOPICROUTE_BAD_TEXT, 0x85, "client_id");
  assert(!other);

  // Plain subscriptions merge, and a group's copy is one of its own.
  OK(topicroute_subscribe(a, text("x/#"), &(topicroute_subscription_options){.id = 7, .no_local = true}, &answer));
  assert(answer);
  OK(topicroute_subscribe(a, text("x/+"), &(topicroute_subscription_options){.id = 8, .qos = 2, .retain_as_published = true}, NULL));
  OK(topicroute_subscribe(a, text("$share/g/x/y"), &(topicroute_subscription_options){.id = 9}, NULL));
  found = route(publisher, "x/y", "");
  assert(found.count == 2 && is_for(found.items[0], a) && is_for(found.items[1], a));
  topicroute_recipient plain = found.items[found.items[0].group.length > 0], shared = found.items[found.items[0].group.length == 0];
  assert(plain.qos == 1 && plain.retain && plain.subscription_id_count == 2 && plain.subscription_ids[0] * plain.subscription_ids[1] == 56);
  assert(shared.qos == 0 && !shared.retain && shared.subscription_id_count == 1 && shared.subscription_ids[0] == 9);
  assert(shared.group.length == 12 && !memcmp(shared.group.data, "$share/g/x/y", 12));
  assert(route(publisher, "x", "a").count == 0 && route(publisher, "x", "b").count == 1);

  FAILS(topicroute_subscribe(a, text("z"), NULL, NULL), TOPICROUTE_REFUSED, 0x97, "3");
  FAILS(topicroute_subscribe(b, text("z"), &(topicroute_subscription_options){.qos = 3}, NULL), TOPICROUTE_BAD_ARGUMENT, 0x83, "QoS 3");
  FAILS(topicroute_subscribe(b, text("z"), &(topicroute_subscription_options){.id = 1 << 28}, NULL), TOPICROUTE_BAD_ARGUMENT, 0x83, "too large");
  FAILS(topicroute_subscribe(b, text("$share/g/z"), &(topicroute_subscription_options){.no_local = true}, NULL), TOPICROUTE_REFUSED, 0x82, "No Local");
  FAILS(topicroute_route(publisher, &(topicroute_message){.topic = text("$SYS/x")}, &found), TOPICROUTE_REFUSED, 0x90, "$");
  OK(topicroute_route(publisher, &(topicroute_message){.topic = text("$SYS/x"), .is_by_broker = true}, &found));

  // Members take turns, until one is detached.
  for (int turn = 0; turn < 2; turn++) OK(topicroute_unsubscribe(a, text(turn ? "x/#" : "x/+"), &answer));
  OK(topicroute_subscribe(b, text("$share/g/x/y"), NULL, NULL));
  assert(answer && is_for(route(publisher, "x/y", "").items[0], a) != is_for(route(publisher, "x/y", "").items[0], a));
  topicroute_session_detach(a);
  for (int turn = 0; turn < 2; turn++) assert(is_for(route(publisher, "x/y", "").items[0], b));
  OK(topicroute_session_open(router, text("a"), false, &a, &answer));
  assert(answer);

  // A handle that has been taken over cannot end its successor's session.
  OK(topicroute_session_open(router, text("a"), false, &other, NULL));
  FAILS(topicroute_unsubscribe(a, text("x"), NULL), TOPICROUTE_SESSION_ENDED, 0x8E, "");
  topicroute_session_end(a);
  OK(topicroute_router_end_session(router, text("b"), &answer));
  assert(answer && is_for(route(publisher, "x/y", "").items[0], other));
  OK(topicroute_router_maintain(router));

  LACKS(topicroute_router_new(NULL, NULL), "router");
  LACKS(topicroute_router_maintain(NULL), "router");
  LACKS(topicroute_router_end_session(router, NOWHERE, NULL), "client_id");
  LACKS(topicroute_session_open(NULL, text("a"), true, &a, NULL), "router");
  LACKS(topicroute_session_open(router, text("a"), true, NULL, NULL), "session");
  LACKS(topicroute_session_get_key(other, NULL), "key");
  LACKS(topicroute_subscribe(NULL, text("a"), NULL, NULL), "session");
  LACKS(topicroute_unsubscribe(NULL, text("a"), NULL), "session");
  LACKS(topicroute_publisher_new(router, NULL), "publisher");
  LACKS(topicroute_route(publisher, NULL, &found), "message");
  LACKS(topicroute_route(NULL, &(topicroute_message){.topic = text("a")}, &found), "publisher");
  LACKS(topicroute_route(publisher, &(topicroute_message){.topic = text("a"), .sender = NOWHERE}, &found), "sender");

  topicroute_router_free(router);
  assert(route(publisher, "x/y", "").count == 1);
  topicroute_session_end(other);
  topicroute_session_detach(b);
  topicroute_publisher_free(publisher);
  topicroute_session_end(NULL);
}

int main(void) {
  texts();
  trie();
  routing();
  puts("all hold");
  return 0;
}
