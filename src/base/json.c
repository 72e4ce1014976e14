#include "base/json.h"

#include "base/quote.h"

json_t *json_text(const char *text)
{
    Buf valid = {0};

    if (text == NULL)
        return json_null();

    quote_utf8(&valid, span_of(text));

    json_t *result = json_string(buf_text(&valid));
    buf_free(&valid);
    return result;
}
