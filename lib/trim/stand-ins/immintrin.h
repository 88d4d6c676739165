// needed by: _mm* _MM* __m64* __m128* __m256* __m512* __mmask* __bfloat16 _m_* _cvt* _CMP_* _SIDD_* _tile_* __tile*
// needed by: _kand* _kor* _kxor* _knot* _kshift* _load_mask* _store_mask* _xget* _XCR* _rdrand* _rdseed* __rdtsc* _rdtsc*
// needed by: _pdep* _pext* _bzhi* _bextr* _bls* _lzcnt* _tzcnt* __lzcnt* __tzcnt* _popcnt* _bit_scan* _bswap* _rot*
// needed by: _mulx* _addcarry* _subborrow* __crc32* __pause
#include <stdlib.h>
