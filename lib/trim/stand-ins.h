// Light stand-ins for heavy headers that torch includes and most units never use. Each holds what the real header
// brings along besides its own names, where leaving that out could change the meaning of a unit instead of failing it.
//
// `needed by` lists the names that call for the real header, with `*` for any ending; in torch's own code, a name
// from a standard header counts only after `std::`. `needed in a unit by` counts only the unit's own names.
// `needed where a unit reads` leaves out the macros that it only defines.
// `needed beside` lists headers, or folders of them, that cannot do with the stand-in.
//
// The macros that a unit tests need no list: the builder reads them from the real headers.

// instead of: chrono
// needed by: vformat* formatter to_chars from_chars
// needed in a unit by: chrono chrono_literals literals
#include <ctime>
#include <ratio>
// Torch's own code needs only the clocks and durations, and not the calendar that takes C++20 a second to parse.
#if __has_include(<bits/chrono.h>)
#include <bits/chrono.h>
#else
#include <chrono>
#endif

// instead of: format
// needed by: format format_to* formatter vformat* make_format_args to_chars from_chars

// instead of: thread condition_variable
// needed by: thread jthread this_thread stop_* condition_variable* cv_status
// needed in a unit by: chrono
#include <mutex>

// instead of: shared_mutex
// needed by: shared_mutex shared_timed_mutex shared_lock

// instead of: iomanip
// needed by: setw setfill setprecision setbase setiosflags resetiosflags quoted put_* get_money get_time locale

// instead of: random
// needed by: mt19937* minstd* ranlux* random_device default_random_engine seed_seq uniform_* normal_distribution
// needed by: bernoulli_distribution discrete_distribution exponential_distribution
#include <cmath>
#include <cstdlib>
#include <numeric>

// instead of: map
// needed by: map multimap

// instead of: set
// needed by: set multiset

// instead of: unordered_set
// needed by: unordered_set unordered_multiset

// instead of: list
// needed by: list

// instead of: deque queue stack
// needed by: deque queue priority_queue stack

// instead of: bitset
// needed by: bitset

// instead of: x86intrin.h
// needed by: __rdtsc*
// needed in a unit by: _mm256* _mm512* __m256* __m512* __mmask* _cvt* _pdep* _pext* _lzcnt* _tzcnt* _popcnt* _rdtsc*
// needed in a unit by: CPU_CAPABILITY* intrinsics vec_half
// needed beside: ATen/cpu/vec/vec_base.h
#include <stdlib.h>

// instead of: cublas_v2.h cublasLt.h cusparse.h cusolverDn.h cusolver_common.h
// needed by: cublas* CUBLAS* cusparse* CUSPARSE* cusolver* CUSOLVER*
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <library_types.h>
#include <stdio.h>

// instead of: thrust/complex.h
// needed in a unit by: thrust cub _CCCL* CCCL* _LIBCUDACXX* complex Complex* kComplex* AT_DISPATCH_COMPLEX*
// needed where a unit reads: THRUST* CUB_*
// The command line names AMD's GPUs, whose Thrust has other macros.
// needed in a unit by: gfx*
// needed beside: thrust/ cub/ cuda/ hipcub/ rocprim/
// Thrust is never left out: its unused globals take slots in a GPU module's table of addresses, and machine code has the
// numbers of the later slots. Only its namespace goes, whose name would tie each architecture to the whole list.
#define THRUST_DISABLE_ABI_NAMESPACE
#define THRUST_IGNORE_ABI_NAMESPACE_ERROR
#include <thrust/complex.h>
