// A broker's three steps: CONNECT, SUBSCRIBE, and PUBLISH.
//
//   cc route.c $(pkg-config --cflags --libs topicroute) -o route

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <topicroute.h>

static topicroute_text text(const char *string) {
  return (topicroute_text){string, strlen(string)};
}

static void check(topicroute_status status) {
  if (status != TOPICROUTE_OK) {
    fprintf(stderr, "%s\n", topicroute_error_message());
    exit(1);
  }
}

int main(void) {
  topicroute_router *router;
  check(topicroute_router_new(NULL, &router));

  topicroute_session *session;
  topicroute_session_key key;
  check(topicroute_session_open(router, text("dashboard"), true, &session, NULL));
  check(topicroute_session_get_key(session, &key));  // Keep your client at key.index.

  topicroute_subscription_options reliably = {.qos = 1};
  check(topicroute_subscribe(session, text("plant/+/temperature"), &reliably, NULL));
  check(topicroute_subscribe(session, text("plant/#"), NULL, NULL));

  topicroute_publisher *publisher;  // One for each thread.
  check(topicroute_publisher_new(router, &publisher));
  topicroute_message message = {.topic = text("plant/boiler/temperature"), .qos = 2};
  topicroute_recipients recipients;
  check(topicroute_route(publisher, &message, &recipients));
  for (size_t n = 0; n < recipients.count; n++) {
    const topicroute_recipient *copy = &recipients.items[n];
    if (copy->session.index == key.index && copy->session.generation == key.generation) {
      printf("one copy for the dashboard, at QoS %d\n", copy->qos);
    }
  }

  topicroute_publisher_free(publisher);
  topicroute_session_end(session);
  topicroute_router_free(router);
  return 0;
}
