/* Users' text in JSON, which jansson takes only as valid UTF-8. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include <jansson.h>

/* For display: other bytes become \xNN.  NULL gives null.  The caller owns the result. */
json_t *json_text(const char *text);

#endif
