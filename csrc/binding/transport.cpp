#include <c10/util/Exception.h>

#include "binding/table.h"

namespace typedcopy {

void copy_blocking(View, View) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "no device kernels are built");
}
void upload_async(View dst, View src) { copy_blocking(dst, src); }
void download_async(View dst, View src) { copy_blocking(dst, src); }

}  // namespace typedcopy
