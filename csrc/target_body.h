// The kernels of one instruction set. A target_*.cpp includes this file inside its namespace, after it defines:
//   kLanes, Vec                        the vector of floats
//   load_partial(source, count)        loads the first `count` lanes and zeroes the others
//   store_partial(target, count, v)    stores the first `count` lanes
//   sqrt(v)                            the square root of each lane
#include "simd.h"
// These depend on simd.h:
#include "banded.h"
#include "elementwise.h"
#include "panel_product.h"
#include "pixel_blocks.h"
#include "regularizer.h"
// These depend on panel_product.h:
#include "strided.h"
#include "winograd.h"

const KernelTable kernel_table = {
    forward,
    adjoint,
    add_regularizer_gradient,
    evaluate_trial_step,
    project_direction,
    subtract_step,
    sum_data_term,
    update_multiplicatively,
    pack_features,
    add_change,
    convolve_winograd,
    transform_tile,
    convolve_strided,
    kPanelWidth,
};
