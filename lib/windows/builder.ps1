#Requires -Version 7.3
<#
.SYNOPSIS
Writes a kernel's project files, and builds it with the installed torch and compilers.

.DESCRIPTION
This script only calls kernel-builder and CMake. kernel-builder finds Visual Studio and the GPU toolkit by itself.

.EXAMPLE
./builder.ps1 -Backend cuda -SourceFolder relu -Build -LocalInstall
#>
[CmdletBinding(PositionalBinding = $false)]
param(
    # The folder of build.toml.
    [Parameter(Mandatory, Position = 0)] [string] $SourceFolder,
    # Where the project files and build/ go. Default: the source folder.
    [string] $TargetFolder,
    # Overwrite project files; with -Clean, do not ask.
    [switch] $Force,
    # Ends the ops name, in place of a hash.
    [string] $OpsId,
    [string] $KernelBuilderPath,
    # Default, and universal: the installed torch's backend, or all of a kernel that is only Python.
    [ValidateSet('cpu', 'cuda', 'rocm', 'xpu', 'metal', 'universal')] [string] $Backend,
    [switch] $Build,
    [ValidateSet('Debug', 'Release')] [string] $BuildConfig = 'Release',
    [ValidateSet('x64', 'ARM64')] [string] $TargetArch,
    # Build for these GPUs alone, as a trial: "8.6;8.9" or "gfx1100".
    [string[]] $ArchList,
    # Build, and put the variant in build/ or in -InstallPrefix.
    [switch] $LocalInstall,
    # The same.
    [switch] $KernelsInstall,
    [string] $InstallPrefix,
    # Delete the project files.
    [switch] $Clean,
    [switch] $DryRun,
    # Only check build.toml.
    [switch] $Validate
)

Set-StrictMode -Version 3
$ErrorActionPreference = 'Stop'

function Invoke-Program([string] $Program, [string[]] $Words) {
    & $Program @Words
    if ($LASTEXITCODE -ne 0) { throw "$(Split-Path -Leaf $Program) failed with status $LASTEXITCODE." }
}

function Get-FullPath([string] $Path) {
    [IO.Path]::TrimEndingDirectorySeparator($ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($Path))
}

function Find-KernelBuilder {
    if ($KernelBuilderPath) { return Get-FullPath $KernelBuilderPath }
    $name = $IsWindows ? 'kernel-builder.exe' : 'kernel-builder'
    foreach ($folder in "$PSScriptRoot/../../target/release", "$PSScriptRoot/../../target/debug", '.') {
        if (Test-Path -LiteralPath "$folder/$name" -PathType Leaf) { return Get-FullPath "$folder/$name" }
    }
    $onPath = Get-Command $name -CommandType Application -ErrorAction Ignore | Select-Object -First 1
    if (-not $onPath) { throw "Found no $name. Put it on PATH, or give -KernelBuilderPath." }
    $onPath.Source
}

function Build-Project([string] $Project) {
    $folder = Join-Path $Project 'build'
    $system = $TargetArch ? @{ x64 = 'x86_64'; ARM64 = 'aarch64' }[$TargetArch] + ($IsWindows ? '-windows' : '-linux') : ''
    $hasNinja = -not $env:CMAKE_GENERATOR -and (Get-Command ninja -ErrorAction Ignore)
    Invoke-Program cmake @(
        '-S', $Project, '-B', $folder, '--no-warn-unused-cli'
        if ($hasNinja) { '-GNinja' }
        "-DCMAKE_BUILD_TYPE=$BuildConfig"
        "-DKERNEL_BACKEND=$($Backend -eq 'universal' ? '' : $Backend)"
        "-DKERNEL_SYSTEM=$system"
        "-DKERNEL_ARCHS=$($ArchList -join ',')"
    )
    Invoke-Program cmake @('--build', $folder, '--config', $BuildConfig)
    if ($InstallPrefix) {
        Invoke-Program cmake @('--install', $folder, '--config', $BuildConfig, '--prefix', (Get-FullPath $InstallPrefix))
    }
    elseif ($LocalInstall -or $KernelsInstall) {
        Invoke-Program cmake @('--build', $folder, '--config', $BuildConfig, '--target', 'local_install')
    }
}

try {
    if ($Backend -eq 'metal') { throw 'Metal kernels cannot be built on Windows.' }
    if ($DryRun -and -not $Clean) { throw '-DryRun goes with -Clean.' }
    $builder = Find-KernelBuilder
    $source = Get-FullPath $SourceFolder
    $project = $TargetFolder ? (Get-FullPath $TargetFolder) : $source
    if ($Validate) {
        Invoke-Program $builder @('check-config', $source)
    }
    elseif ($Clean) {
        Invoke-Program $builder @(
            'clean-pyproject', $source, $project
            if ($Force) { '--force' }
            if ($DryRun) { '--dry-run' }
        )
    }
    else {
        if ($TargetFolder) { $null = [IO.Directory]::CreateDirectory($project) }
        Invoke-Program $builder @(
            'create-pyproject', $source, $project
            if ($Force) { '--force' }
            if ($OpsId) { "--unique-id=$OpsId" }
        )
        if ($Build -or $LocalInstall -or $KernelsInstall -or $InstallPrefix) { Build-Project $project }
    }
}
catch {
    [Console]::Error.WriteLine("error: $($_.Exception.Message)")
    exit 1
}
exit 0
