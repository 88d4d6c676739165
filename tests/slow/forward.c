// A Windows program that has windows_wine.py do its work, since wine cannot wait for a Linux program.
// The request is the folder and the arguments in UTF-16; the reply is a status byte, then the output.
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <windows.h>

int wmain(int count, wchar_t **words) {
  wchar_t name[1024], request[1024], reply[1024], text[4096];
  swprintf(name, 1024, L"%ls\\%lu-%llu", _wgetenv(L"STAND_IN_SPOOL"), GetCurrentProcessId(), GetTickCount64());
  swprintf(request, 1024, L"%ls.request", name);
  swprintf(reply, 1024, L"%ls.reply", name);

  FILE *file = _wfopen(name, L"wb");
  fwrite(text, 2, GetCurrentDirectoryW(4096, text) + 1, file);
  fwrite(text, 2, GetModuleFileNameW(NULL, text, 4096) + 1, file);
  for (int i = 1; i < count; ++i) fwrite(words[i], 2, wcslen(words[i]) + 1, file);
  fclose(file);
  MoveFileW(name, request);

  while (!(file = _wfopen(reply, L"rb"))) Sleep(50);
  _setmode(_fileno(stdout), _O_BINARY);
  const int status = fgetc(file);
  for (int byte; (byte = fgetc(file)) != EOF;) putchar(byte);
  return status;
}
